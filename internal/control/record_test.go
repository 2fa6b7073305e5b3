package control

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestFormat1IsStable(t *testing.T) {
	golden := must(os.ReadFile("testdata/format1.json"))
	doc, err := decode(string(golden))
	check(t, err)
	var want, got any
	check(t, json.Unmarshal(golden, &want))
	check(t, json.Unmarshal([]byte(doc.encode()), &got))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	equal(t, "revision", doc.rev(), 15)

	e := &Epoch{placements: must(compile(&doc.Record, placements{}))}
	equal(t, "shard of foo (slot 12182)", e.Locate(0, []byte("foo"), nil), 1)
	equal(t, "its source", e.Source(0, []byte("foo"), nil), 0)
	for _, key := range []string{"user:1:name", "user:1:age", "user:1:city"} {
		equal(t, "shard of "+key, e.Locate(0, []byte(key), nil), e.Place([]byte("user:1")))
	}
}

func TestCommitKeepsHistory(t *testing.T) {
	doc := must(decode(string(must(os.ReadFile("testdata/format1.json")))))
	won := doc.committed(nil)
	equal(t, "revision", won.rev(), 16)
	if want := []string{"10.0.0.9:6379", "10.0.0.1:6379", "sentinel://10.0.0.2:26379/b"}; !slices.Equal(won.Former, want) {
		t.Fatalf("former addresses: %v", won.Former)
	}
	lost := doc.committed(errors.New("no"))
	equal(t, "revision after a failure", lost.rev(), 16)
	equal(t, "shard after a failure", lost.Shards[0], doc.Shards[0])
	equal(t, "outcome", lost.Outcomes[2], outcome{"THIRD", "no"})
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"format":2,"shards":"another shape"}`: "upgrade hashfold",
		`{"format":1}`:                          "damaged",
		`{"format":1,"pool":`:                   "damaged",
	} {
		_, err := decode(text)
		wantError(t, err, want)
	}
}

func TestCountDatabases(t *testing.T) {
	for want := 1; want < 300; want++ {
		equal(t, "databases", countDatabases(func(db int) bool { return db < want }), want)
	}
}

func TestParseClusterNodes(t *testing.T) {
	const nodes = `a 10.0.0.1:7000@17000,one.example master - 0 0 1 connected 0-99 200 [5->-b]
b :7001@17001 myself,master - 0 0 2 connected 100-199 300-16383
c ::1:7002@17002 master - 0 0 3 connected [7-<-a]
d 10.0.0.4:7003@17003 master,fail - 0 0 0 disconnected
e 10.0.0.5:7004@17004 slave a 0 0 1 connected
f :0@0 master,noaddr - 0 0 0 disconnected
`
	top := must(new(cluster).parse(nodes, "10.0.0.2"))
	e := &Epoch{cluster: top, record: top.fill(Record{})}
	must(compile(e.record, placements{}))
	equal(t, "masters", describe(top.shards), "10.0.0.1:7000 10.0.0.2:7001 [::1]:7002")
	equal(t, "ranges", len(top.slots), 4)
	for addr, want := range map[string]int{"one.example:7000": 0, ":7001": 1, "::1:7002": 2, "10.0.0.5:7004": -1} {
		got, ok := e.ShardAt(addr)
		if ok != (want >= 0) || ok && got != want {
			t.Errorf("ShardAt(%s) = %d, %v", addr, got, ok)
		}
	}
	_, err := new(cluster).parse("a :7000@17000 myself,master - 0 0 0 connected\n", "h")
	wantError(t, err, "no slot is assigned")
}
