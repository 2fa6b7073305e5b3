package command

import (
	"bytes"
	"strings"
	"testing"
)

// Changing any one byte of any name finds just what a map would find.
func TestLookupIsExact(t *testing.T) {
	byName := map[string]*Spec{}
	for _, s := range All() {
		if !strings.Contains(s.Name, "|") {
			byName[s.Name] = s
		}
	}
	check := func(name []byte) {
		if got, want := Lookup(name), byName[word(string(name))]; got != want {
			t.Fatalf("Lookup(%q) = %v, want %v", name, got, want)
		}
	}
	for name := range byName {
		check(bytes.ToUpper([]byte(name)))
		check([]byte(name + "\x00"))
		check([]byte(name + name[len(name)-1:]))
		for i := range name {
			check([]byte(name[:i]))
			changed := []byte(name)
			for c := range 256 {
				changed[i] = byte(c)
				check(changed)
			}
		}
	}
	check([]byte("client|list"))
}

func TestResolve(t *testing.T) {
	for line, want := range map[string]*Spec{
		"CLIENT No-Evict on": Must("client|no-evict"),
		"CLIENT no\revict":   nil,
		"CLIENT get":         nil,
		"CLIENT ":            nil,
		"CLIENT":             Must("client"),
		"COMMAND":            Must("command"),
		"CLUSTER SLOTS":      Must("cluster"),
		"GET list":           Must("get"),
	} {
		args := split(line)
		if got := Lookup(args[0]).Resolve(args); got != want {
			t.Errorf("%q resolves to %v, want %v", line, got, want)
		}
	}
}

func TestLookupDoesNotAllocate(t *testing.T) {
	args := split("XGROUP CREATECONSUMER a g c")
	if n := testing.AllocsPerRun(10, func() { Lookup(args[0]).Resolve(args) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, name := range []string{"GET", "set", "HGETALL", "ZREVRANGEBYSCORE", "JSON.GET"} {
		b.Run(name, func(b *testing.B) {
			name := []byte(name)
			for b.Loop() {
				Lookup(name)
			}
		})
	}
}
