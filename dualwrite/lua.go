package dualwrite

import (
	"embed"
	"strings"

	"github.com/hashfold/hashfold/internal/resp"
)

//go:embed lua
var luaFiles embed.FS

// Library is lua/store.lua, the one definition of how a legacy key is stored.
// Scripts start with it.
var Library = lua("store")

// lua joins files into one line without comments, because Redis hashes a
// script's whole text each time that it is loaded.
func lua(names ...string) string {
	var b strings.Builder
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
				b.WriteString(line + " ")
			}
		}
	}
	return b.String()
}

func script(names ...string) *resp.Script { return resp.NewScript(lua(names...)) }

var (
	stepScript   = script("store", "steps", "step")
	inlineScript = script("store", "steps", "inline")
	incrScript   = script("store", "incr")
	fieldScript  = script("store", "field")
	setScript    = script("set")
)
