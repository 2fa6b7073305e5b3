// Package pipe writes values to files as commands, in the binary-safe form that
// `redis-cli --pipe` takes.
package pipe

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"

	"github.com/tidwall/redcon"
)

// AppendSet appends the command that sets a string. An expiry that is not positive is none.
func AppendSet(dst, key, value []byte, expiresAt int64) []byte {
	if expiresAt > 0 {
		return appendCommand(dst, "SET", key, value, []byte("PXAT"), number(expiresAt))
	}
	return appendCommand(dst, "SET", key, value)
}

// AppendHSet is AppendSet for a field.
func AppendHSet(dst, hash, field, value []byte, expiresAt int64) []byte {
	dst = appendCommand(dst, "HSET", hash, field, value)
	if expiresAt > 0 {
		dst = appendCommand(dst, "HPEXPIREAT", hash, number(expiresAt), []byte("FIELDS"), number(1), field)
	}
	return dst
}

func number(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

func appendCommand(dst []byte, name string, args ...[]byte) []byte {
	dst = redcon.AppendBulkString(redcon.AppendArray(dst, 1+len(args)), name)
	for _, arg := range args {
		dst = redcon.AppendBulk(dst, arg)
	}
	return dst
}

// File is a file of commands for one database, which only its owner can read.
type File struct{ file *os.File }

// Create makes a new file. It never replaces one.
func Create(path string, db int) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{file}
	if db != 0 {
		err = f.Save(appendCommand(nil, "SELECT", number(int64(db))))
	}
	// The file's name must outlast a crash too. Some systems cannot sync a folder.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		dir.Close()
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return f, nil
}

// Save returns once commands are on disk.
func (f *File) Save(commands []byte) error {
	_, err := f.file.Write(commands)
	return cmp.Or(err, f.file.Sync())
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }
