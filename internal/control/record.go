// Package control keeps the record that every proxy of a pool obeys: which
// shards there are, where keys go and which rules are in force. The record
// lives in the shards themselves, and changes only behind a fence.
//
// Work is done inside an [Epoch], over connections that carry the epoch's
// version in their names. docs/control.md describes the protocol.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/router"
)

// Format is the newest record format that this build understands.
const Format = 1

// ErrTooNew means that a later release of hashfold wrote the record.
var ErrTooNew = errors.New("this hashfold is too old for the pool's control record")

// Layout decides where a key lives.
type Layout struct {
	Routing router.Spec      `json:"routing"`
	Rules   []dualwrite.Rule `json:"rules,omitempty"`
}

// Shard is a backend and the name under which keys are routed to it.
type Shard struct {
	Name string `json:"name"`
	// Addr is the text of an endpoint.Addr, so it holds no credentials.
	Addr string `json:"addr"`
}

// Job is an unfinished job. Its cursors are in [State].
type Job struct {
	ID   int             `json:"id"`
	Kind string          `json:"kind"`
	Args json.RawMessage `json:"args,omitempty"`
}

// Record is one version of what a pool's proxies agree on. Only the function
// given to [Pool.Change] may modify one.
type Record struct {
	Format  int    `json:"format"`
	Pool    string `json:"pool"`
	Version uint64 `json:"version"`
	// Shards holds every shard of Layout and From.
	Shards []Shard `json:"shards"`
	Layout
	// From is the old layout while keys move.
	From *Layout `json:"from,omitempty"`
	Jobs []Job   `json:"jobs,omitempty"`
	// Started holds the ID of every rule that was ever started.
	Started []string `json:"started,omitempty"`
}

// Index returns the position of the named shard in r.Shards, or -1.
func (r *Record) Index(name string) int {
	return slices.IndexFunc(r.Shards, func(s Shard) bool { return s.Name == name })
}

func (r *Record) at(addr string) (Shard, bool) {
	if i := slices.IndexFunc(r.Shards, func(s Shard) bool { return s.Addr == addr }); i >= 0 {
		return r.Shards[i], true
	}
	return Shard{}, false
}

// Clone returns a copy that shares no memory with r.
func (r *Record) Clone() *Record {
	clone := new(Record)
	if err := clone.copyFrom(r); err != nil {
		panic(err) // only Job.Args can be at fault, and Change lets no bad ones in
	}
	return clone
}

func (r *Record) copyFrom(other *Record) error {
	text, err := json.Marshal(other)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, r)
}

// document is what a shard stores: the record, and the change that is pending.
// It is immutable once published.
type document struct {
	Record
	// Cluster means that Redis Cluster owns the shard map, and none is stored.
	Cluster bool `json:"cluster,omitempty"`
	// Servers is what was known of each address at the last change. It serves
	// a proxy until that has probed the server itself.
	Servers map[string]traits `json:"servers,omitempty"`
	// Former holds the addresses that most recently left the pool.
	Former []string `json:"former,omitempty"`
	// Outcomes tells the authors of the latest changes how those ended.
	Outcomes []outcome `json:"outcomes,omitempty"`
	Pending  *pending  `json:"pending,omitempty"`
}

// pending holds all that any proxy needs to complete a change.
type pending struct {
	ID      string            `json:"id"`
	Next    Record            `json:"next"`
	Servers map[string]traits `json:"servers,omitempty"`
	Replace *replacement      `json:"replace,omitempty"`
	Flush   *flush            `json:"flush,omitempty"`
}

type outcome struct {
	ID string `json:"id"`
	// Failure says why the change's action failed, leaving the record as it was.
	Failure string `json:"failure,omitempty"`
}

const (
	keptFormer   = 64
	keptOutcomes = 16
)

// rev orders documents: it is even when committed and odd when pending.
func (d *document) rev() uint64 {
	if d.Pending != nil {
		return 2*d.Version + 1
	}
	return 2 * d.Version
}

// role returns the name under which the document uses s, or "" if it does not.
func (d *document) role(s Shard) string {
	if slices.Contains(d.Shards, s) || d.Pending != nil && slices.Contains(d.Pending.Next.Shards, s) {
		return s.Name
	}
	return ""
}

// committed returns what follows a pending document. A failed change uses up
// its version too, so that no version ever has two meanings.
func (d *document) committed(failure error) *document {
	next := &document{Record: d.Pending.Next, Cluster: d.Cluster, Servers: d.Pending.Servers}
	result := outcome{ID: d.Pending.ID}
	if failure != nil {
		next.Record, next.Servers, result.Failure = d.Record, d.Servers, failure.Error()
		next.Version++
	}
	former := slices.Clone(d.Former)
	for _, s := range d.Shards {
		former = append(former, s.Addr)
	}
	next.Former = last(keptFormer, slices.DeleteFunc(former, func(addr string) bool {
		_, inUse := next.at(addr)
		return inUse
	}))
	next.Outcomes = last(keptOutcomes, append(slices.Clone(d.Outcomes), result))
	return next
}

func last[T any](n int, list []T) []T { return list[max(0, len(list)-n):] }

func (d *document) encode() string {
	text, err := json.Marshal(d)
	if err != nil {
		panic(err) // as in Clone
	}
	return string(text)
}

func decode(text string) (*document, error) {
	var head struct{ Format int }
	if json.Unmarshal([]byte(text), &head) == nil && head.Format > Format {
		return nil, fmt.Errorf("%w: it has format %d, and this build reads up to %d; upgrade hashfold",
			ErrTooNew, head.Format, Format)
	}
	d := new(document)
	if err := json.Unmarshal([]byte(text), d); err != nil {
		return nil, fmt.Errorf("the control record is damaged: %w", err)
	}
	if d.Format < 1 || d.Pool == "" || d.Version == 0 {
		return nil, errors.New("the control record is damaged: it lacks its format, pool or version")
	}
	return d, nil
}
