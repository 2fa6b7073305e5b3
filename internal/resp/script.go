package resp

import (
	"crypto/sha1"
	"encoding/hex"
)

// Script is a Lua script that commands name by its digest. It is immutable.
type Script struct {
	Body string
	SHA  string
}

// NewScript works out a script's digest.
func NewScript(body string) *Script {
	sum := sha1.Sum([]byte(body))
	return &Script{Body: body, SHA: hex.EncodeToString(sum[:])}
}
