package router

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/hashfold/hashfold/internal/redistest"
)

// sampleKeys are the same in every release: names, tags and arbitrary bytes.
var sampleKeys = func() [][]byte {
	keys := [][]byte{{}, []byte("{}"), []byte("{}{a}"), []byte("{{a}}"), []byte("}a{"), []byte("a{b")}
	for i := range 4000 {
		sum := sha256.Sum256([]byte(strconv.Itoa(i)))
		keys = append(keys, fmt.Appendf(nil, "user:%d:name", i), fmt.Appendf(nil, "é:{%x}:1", sum[:3]), sum[:1+i%32])
	}
	return keys
}()

// shards returns shards named a, b and so on, with the given weights.
func shards(weights ...int) []Shard {
	var list []Shard
	for i, w := range weights {
		list = append(list, Shard{Name: string(rune('a' + i)), Weight: w})
	}
	return list
}

// sampleSpec returns a pool of four shards.
func sampleSpec(scheme Scheme) Spec {
	spec := Spec{Scheme: scheme, Shards: shards(1, 1, 2, 1)}
	if scheme == Range {
		spec.Bounds = []int64{100, 1000, 3000}
	}
	if scheme.twemproxy() {
		spec.HashTag = "{}"
	}
	return spec
}

func compile(t testing.TB, spec Spec) *Router {
	t.Helper()
	r, err := New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// place names the shard of each sample key, after a trip through JSON.
func place(t *testing.T, spec Spec) []string {
	t.Helper()
	var stored Spec
	data, err := json.Marshal(spec)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	r := compile(t, stored)
	names := make([]string, len(sampleKeys))
	for i, key := range sampleKeys {
		names[i] = stored.Shards[r.Locate(key)].Name
	}
	return names
}

// Stored keys depend on these placements. If this test fails, fix the code.
func TestGoldenPlacement(t *testing.T) {
	golden := map[Scheme][3]string{ // when new, after Add, and then after Remove
		Slots:      {"41fc0db4afff4635", "cf0b75138fa3fcb5", "8794a359c5ca41b6"},
		Consistent: {"f49e463841d92a75", "5619e0ca0145f08c", "5d52d89a670c86b7"},
		Modulo:     {"710620a749bd1c4a", "96603c1d10cafcd2", "31aab5a5c533d764"},
		Range:      {"56fc5767ed634c12", "fdce445e5005fbdf", "c04161aa4d3c119e"},
		Ketama:     {"41ba3a93a1a53b0b", "5bc9d891e31f1d2b", "d38aaf8fde88cf85"},
		Modula:     {"4c6a12f7cf387396", "b7e860cdb1645a8c", "e34bc5fa93c3105a"},
	}
	for _, scheme := range schemes {
		spec := sampleSpec(scheme)
		grown := add(t, spec, Shard{Name: "e", Weight: 2}, 2000)
		var got [3]string
		for i, s := range []Spec{spec, grown, remove(t, grown, "b")} {
			got[i] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(place(t, s), ""))))
		}
		if got != golden[scheme] {
			t.Errorf("%s places keys as %#v, want %#v", scheme, got, golden[scheme])
		}
	}
}

func TestStoredFormIsStable(t *testing.T) {
	const want = `{"scheme":"range","shards":[{"name":"a"},{"name":"b","weight":3}],"pins":["p"],` +
		`"slots":[{"first":0,"last":4095,"shard":"a"},{"first":4096,"last":16383,"shard":"b"}],"bounds":[7],"ranges":["a","b"]}`
	spec := add(t, Spec{Scheme: Range, Shards: shards(0), Pins: []string{"p"}}, Shard{Name: "b", Weight: 3}, 7)
	if got, err := json.Marshal(spec); string(got) != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}

func TestSlotEqualsClusterKeyslot(t *testing.T) {
	conn := redistest.Dial(t, redistest.StartCluster(t, 1, 0).Masters[0].Addr)
	keys := append([][]byte{}, sampleKeys...)
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		key := make([]byte, random.IntN(8))
		for i := range key {
			key[i] = "{}ab"[random.IntN(4)]
		}
		keys = append(keys, key)
	}
	var pipeline strings.Builder
	for _, key := range keys {
		pipeline.WriteString(redistest.Encode("CLUSTER", "KEYSLOT", string(key)))
	}
	conn.Write(pipeline.String())
	for _, key := range keys {
		if got, want := fmt.Sprintf(":%d\r\n", Slot(key)), conn.Read(); got != want {
			t.Fatalf("Slot(%q) = %q, and Redis says %q", key, got, want)
		}
	}
}

func TestModuloIsCRC32(t *testing.T) {
	r := compile(t, Spec{Scheme: Modulo, Shards: shards(1, 1, 1)})
	for _, key := range sampleKeys {
		if got, want := r.Locate(key), int(crc32.ChecksumIEEE(Tag(key))%3); got != want {
			t.Fatalf("%q is on shard %d, want %d", key, got, want)
		}
	}
}

func TestRanges(t *testing.T) {
	r := compile(t, sampleSpec(Range))
	bySlot := compile(t, sampleSpec(Slots))
	for key, want := range map[string]int{
		"user:0": 0, "user:99:5000": 0, "user:100": 1, "user:-100": 1, "0000999": 1, "1000x": 2, "v2:{user:3000}": 3,
		"9223372036854775807": 3, "9223372036854775808": 3, "18446744073709551617": 3,
		"plain": bySlot.Locate([]byte("plain")), "7:{tag}": bySlot.Locate([]byte("tag")),
	} {
		if got := r.Locate([]byte(key)); got != want {
			t.Errorf("%q is on shard %d, want %d", key, got, want)
		}
	}
}

func TestTagsAndPinsKeepKeysTogether(t *testing.T) {
	for _, scheme := range schemes {
		spec := sampleSpec(scheme)
		plain := compile(t, spec)
		spec.Pins = []string{"bull:", "bull:mail:"}
		r := compile(t, spec)
		for _, key := range sampleKeys[:300] {
			for prefix, home := range map[string]string{"{u7}": "u7", "bull:": "bull:", "bull:mail:": "bull:mail:"} {
				if got, want := r.Locate(append([]byte(prefix), key...)), plain.Locate([]byte(home)); got != want {
					t.Fatalf("%s: %q is on shard %d, want %d", scheme, prefix+string(key), got, want)
				}
			}
			if r.Locate(key) != plain.Locate(key) {
				t.Fatalf("%s: a pin moved %q", scheme, key)
			}
		}
	}
}

func TestSharesFollowWeights(t *testing.T) {
	for _, scheme := range []Scheme{Slots, Consistent, Modulo, Ketama, Modula} {
		spec := sampleSpec(scheme)
		if scheme.twemproxy() {
			spec.Hash = "md5" // FNV spreads short keys unevenly
		}
		r := compile(t, spec)
		seen := make([]float64, len(spec.Shards))
		const keys = 50000
		for i := range keys {
			seen[r.Locate([]byte("key:"+strconv.Itoa(i)))] += 1.0 / keys
		}
		for i, share := range r.Shares() {
			if fair := float64(spec.Shards[i].Weight) / 5; math.Abs(share-seen[i]) > 0.01 || math.Abs(share/fair-1) > 0.2 {
				t.Errorf("%s: shard %d has share %.3f and got %.3f of the keys, want about %.3f", scheme, i, share, seen[i], fair)
			}
		}
	}
}

func TestLargestPool(t *testing.T) {
	for _, scheme := range schemes {
		spec := Spec{Scheme: scheme}
		for i := range MaxShards {
			spec.Shards = append(spec.Shards, Shard{Name: "s" + strconv.Itoa(i)})
			if scheme == Range && i > 0 {
				spec.Bounds = append(spec.Bounds, int64(i))
			}
		}
		for i, share := range compile(t, spec).Shares() {
			if share == 0 {
				t.Errorf("%s: shard %d gets no keys", scheme, i)
			}
		}
	}
}

func TestLocateDoesNotAllocate(t *testing.T) {
	var specs []Spec
	for _, scheme := range schemes {
		specs = append(specs, sampleSpec(scheme))
	}
	for _, hash := range Hashes() {
		specs = append(specs, Spec{Scheme: Ketama, Shards: shards(1, 1), Hash: hash})
	}
	for _, spec := range specs {
		spec.Pins = []string{strings.Repeat("long", 10)}
		r := compile(t, spec)
		// The key is on the stack, so this also fails if Locate lets it escape.
		if n := testing.AllocsPerRun(10, func() { r.Locate(make([]byte, 100)) }); n != 0 {
			t.Errorf("%s %s: %v allocations", spec.Scheme, spec.Hash, n)
		}
	}
}

func TestBadSpecs(t *testing.T) {
	two := shards(1, 1)
	for want, spec := range map[string]Spec{
		"unknown routing scheme":      {Scheme: "ring", Shards: two},
		"at least one shard":          {Scheme: Slots},
		"too many":                    {Scheme: Slots, Shards: make([]Shard, MaxShards+1)},
		"has no name":                 {Scheme: Slots, Shards: []Shard{{}}},
		"not printable":               {Scheme: Slots, Shards: []Shard{{Name: "a\n"}}},
		"two shards are named":        {Scheme: Slots, Shards: []Shard{{Name: "a"}, {Name: "a"}}},
		"has weight -1":               {Scheme: Slots, Shards: shards(-1)},
		"weights add up":              {Scheme: Modulo, Shards: shards(MaxWeight, 1)},
		"must be UTF-8":               {Scheme: Slots, Shards: two, Pins: []string{"\xff"}},
		"takes no bounds":             {Scheme: Slots, Shards: two, Bounds: []int64{1}},
		"takes no hash":               {Scheme: Modulo, Shards: two, Hash: "md5"},
		"unknown hash":                {Scheme: Ketama, Shards: two, Hash: "sha1"},
		"two characters":              {Scheme: Ketama, Shards: two, HashTag: "{"},
		"one bound fewer":             {Scheme: Range, Shards: two},
		"must ascend":                 {Scheme: Range, Shards: shards(1, 1, 1), Bounds: []int64{5, 5}},
		"name each shard once":        {Scheme: Range, Shards: two, Bounds: []int64{5}, Ranges: []string{"a", "a"}},
		"slot 1 has no owner":         {Scheme: Slots, Shards: two, Slots: []SlotRange{{0, 0, "a"}}},
		"slot 1 has two owners":       {Scheme: Slots, Shards: two, Slots: []SlotRange{{0, 1, "a"}, {1, 16383, "b"}}},
		"not a range":                 {Scheme: Slots, Shards: two, Slots: []SlotRange{{0, SlotCount, "a"}}},
		`an unknown shard, "z"`:       {Scheme: Slots, Shards: two, Slots: []SlotRange{{0, 16383, "z"}}},
		"wrong length":                {Scheme: Consistent, Shards: two, Partitions: []byte{0}},
		"belongs to an unknown shard": {Scheme: Consistent, Shards: two, Partitions: []byte{2}},
	} {
		if _, err := New(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func BenchmarkLocate(b *testing.B) {
	for _, scheme := range schemes {
		b.Run(string(scheme), func(b *testing.B) {
			r, key := compile(b, sampleSpec(scheme)), []byte("user:123456:name")
			for b.Loop() {
				r.Locate(key)
			}
		})
	}
}
