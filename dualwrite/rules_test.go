package dualwrite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/redistest"
)

type rule = dualwrite.Rule

func Example() {
	m, _ := dualwrite.NewMapping(dualwrite.Rule{Template: "user:<id:int>:<field>"})
	hash, field, _ := m.Split([]byte("user:1:name"), new([]byte))
	fmt.Printf("%s %s\n", hash, field)
	// Output: user:1 name
}

// These are the stored layout, and must never change. An empty hash means "not a legacy key".
var layouts = []struct {
	rule             rule
	key, hash, field string
}{
	{rule{Template: "user:<id>:<field>"}, "user:1:name", "user:1", "name"},
	{rule{Template: "user:<id>:<field>"}, "user:1:a:b", "", ""},
	{rule{Template: "user:<id>:<field>"}, "user::name", "", ""},
	{rule{Template: "user:<id>:<field>"}, "user:1:", "", ""},
	{rule{Template: "user:<id:int>:<field>"}, "user:x:name", "", ""},
	{rule{Template: "user:<id:int>:<field:int>"}, "user:7:8", "user:7", "8"},
	{rule{Template: "user:<field>:<id:int>"}, "user:name:7", "user:7", "name"},
	{rule{Template: "<field>:of:<id>"}, "name:of:7", "of:7", "name"},
	{rule{Template: "user:{<id>}:<field>"}, "user:{7}:name", "user:{7}", "name"},
	{rule{Template: "user.<id>.<field>"}, "user.a:b.name", "user.a:b", "name"},
	{rule{Template: "user_<id>_<field>"}, "user_7_name", "user_7", "name"},
	{rule{Template: "a:<x>:<y>:<field>", Hash: "h:<y>:<x>"}, "a:1:2:f", "h:2:1", "f"},
	{rule{Template: "u:<id>:<field>", Hash: "u:<id>:data"}, "u:1:data", "", ""},
	{rule{Template: "session:<field>", Buckets: 4096}, "session:abc", "session::450", "abc"},
	{rule{Template: "<field>", Hash: "all"}, "k", "all", "k"},
	{rule{Template: "<field>", Hash: "all"}, "all", "", ""},
	{rule{Template: "<a>:<field>"}, keyspace.Control, "", ""},
	{rule{Template: "u:<id>:<field>", Fields: []string{"n*", "[ab]ge"}, Except: []string{"no"}}, "u:1:age", "u:1", "age"},
	{rule{Template: "u:<id>:<field>", Fields: []string{"n*"}, Except: []string{"no"}}, "u:1:no", "", ""},
	{rule{Template: "u:<id>:<field>", Fields: []string{"n*"}}, "u:1:age", "", ""},
}

func TestLayout(t *testing.T) {
	for _, c := range layouts {
		m, err := dualwrite.NewMapping(c.rule)
		if err != nil {
			t.Fatal(err)
		}
		hash, field, ok := m.Split([]byte(c.key), new([]byte))
		if ok != (c.hash != "") || ok && (string(hash) != c.hash || string(field) != c.field) {
			t.Errorf("%s on %s: %q %q %t", c.rule.Template, c.key, hash, field, ok)
		}
	}
}

func TestBadRulesNameTheCause(t *testing.T) {
	for cause, rules := range map[string][]rule{
		"needs a <field>":   {{Template: "user:<id>"}},
		"give --hash":       {{Template: "<field>"}},
		"parted by":         {{Template: "u:<a><b>:<field>"}},
		"appears twice":     {{Template: "u:<a>:<a>:<field>"}},
		"<name> or":         {{Template: "u:<id:float>:<field>"}},
		"share one field":   {{Template: "u:<id>:<field>", Hash: "all"}},
		"not in the rule":   {{Template: "u:<id>:<field>", Hash: "h:<id>:<x>"}},
		"cannot hold":       {{Template: "u:<field>", Hash: "h:<field>"}},
		"reserved":          {{Template: keyspace.Prefix + ":<field>"}},
		"overlaps rule u:<": {{Template: "u:<id>:<field>"}, {Template: "u:<field>"}},
		"overlaps rule <a>": {{Template: "<a>:<b>:<field>"}, {Template: "x.<id>.<field>"}},
	} {
		if _, err := dualwrite.Compile(rules); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v: got %v, want %q", rules, err, cause)
		}
	}
	apart := []rule{{Template: "u:<id:int>:<field>"}, {Template: "u:name:<id>:<field>", Hash: "n:<id>"}, {Template: "u:<id>:<field>", DB: 1}}
	if _, err := dualwrite.Compile(apart); err != nil {
		t.Error(err)
	}
}

func TestSharesTag(t *testing.T) {
	for template, want := range map[string]bool{
		"user:{<id>}:<field>": true, "{user:<id>}:<field>": true, "user:<id>:<field>": false, "{user:<id>:<field>}": false, "u:{}:<id>:<field>": false,
	} {
		if m, err := dualwrite.NewMapping(rule{Template: template}); err != nil || m.SharesTag() != want {
			t.Errorf("%s: %v, want %t", template, err, want)
		}
	}
}

// The Lua that lists keys inside Redis must know the same names as the Go.
func TestLuaAgreesOnNames(t *testing.T) {
	client, ctx := redistest.Start(t).Client(), t.Context()
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range layouts {
		if c.hash == "" {
			continue
		}
		c.rule.Phase = dualwrite.Cutover
		rules, _ := dualwrite.Compile([]rule{c.rule})
		client.FlushAll(ctx)
		var want []string
		for range 200 {
			f := []string{"name", "no", "age", "bge", "8", "a:b", "a.b", "%", "\x00", fmt.Sprint(random.IntN(9999))}[random.IntN(10)]
			key := strings.Replace(c.key, c.field, f, 1)
			if hash, field, ok := rules.All()[0].Split([]byte(key), new([]byte)); ok {
				client.HSet(ctx, string(hash), field, "v")
				want = append(want, key)
			}
			if stray := f + "1"; !joins(rules.All()[0], c.hash, stray) {
				client.HSet(ctx, c.hash, stray, "stands for no key")
			}
		}
		got, err := client.Eval(ctx, rules.ListScript(0), nil, "keys", "*").StringSlice()
		slices.Sort(got)
		if slices.Sort(want); err != nil || !slices.Equal(got, slices.Compact(want)) {
			t.Errorf("%s: %q, %v; want %q", c.rule.Template, got, err, slices.Compact(want))
		}
	}
}

func joins(m *dualwrite.Mapping, hash, field string) bool {
	_, ok := m.Join([]byte(hash), []byte(field))
	return ok
}

// Whatever rule compiles maps keys to fields one to one, and no hash's name is a legacy key.
func FuzzRule(f *testing.F) {
	for _, c := range layouts {
		f.Add(c.rule.Template, c.rule.Hash, uint16(c.rule.Buckets), c.key)
	}
	f.Fuzz(func(t *testing.T, template, hashTemplate string, buckets uint16, key string) {
		m, err := dualwrite.NewMapping(rule{Template: template, Hash: hashTemplate, Buckets: int(buckets)})
		if err != nil {
			return
		}
		hash, field, ok := m.Split([]byte(key), new([]byte))
		if !ok {
			return
		}
		if back, ok := m.Join(hash, field); !ok || string(back) != key {
			t.Fatalf("%q became %q %q, and then %q", key, hash, field, back)
		}
		if _, _, legacy := m.Split(hash, new([]byte)); legacy || !m.IsHash(hash) || m.IsHash([]byte(key)) {
			t.Fatalf("%q and %q are confused", key, hash)
		}
		if !keyspace.Match(m.KeyGlob(), key) || !keyspace.Match(m.HashGlob(), hash) {
			t.Fatalf("the globs miss %q or %q", key, hash)
		}
	})
}
