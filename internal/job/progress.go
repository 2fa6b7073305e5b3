package job

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/hashfold/hashfold/internal/control"
)

// The fields of the pool's state. The first two are followed by a job's id.
const (
	progressPrefix = "job:progress:"
	ordersPrefix   = "job:orders:"
	// busyField changes while any proxy has clients' commands to serve.
	busyField = "job:busy"
)

func progressField(id int) string { return progressPrefix + strconv.Itoa(id) }
func ordersField(id int) string   { return ordersPrefix + strconv.Itoa(id) }

// progress is what a job's owner stores, several times a second. It is also the
// lease: a proxy that sees it stand still takes the job over. It outlives the
// job, as its result. If it is lost, the stage starts again.
type progress struct {
	Title     string    `json:"title"`
	Kind      string    `json:"kind"`
	Stage     int       `json:"stage"`
	Cancelled bool      `json:"cancelled,omitempty"`
	Started   time.Time `json:"started"`
	Updated   time.Time `json:"updated"`
	Owner     string    `json:"owner,omitempty"`

	// Placement is the fingerprint under which Lanes were listed, or "" if they were not.
	Placement string   `json:"placement,omitempty"`
	Lanes     []cursor `json:"lanes,omitempty"`
	Result

	Reason string `json:"reason,omitempty"`
	Speed  int64  `json:"speed,omitempty"`
	// Halted says that the job is paused, and no batch is running.
	Halted bool `json:"halted,omitempty"`

	// Walked says that only the stage's closing change is left, and Last that no stage follows.
	Walked  bool   `json:"walked,omitempty"`
	Last    bool   `json:"last,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// cursor is how far a lane has come.
type cursor struct {
	Lane
	// Server is the run of the server to which At means something.
	Server string `json:"server,omitempty"`
	At     uint64 `json:"at,omitempty"`
	Seen   int64  `json:"seen,omitempty"`
	Done   bool   `json:"done,omitempty"`
}

// orders are what an operator has asked of a job since it began.
type orders struct {
	Paused bool `json:"paused,omitempty"`
	Rate   *int `json:"rate,omitempty"`
}

func (o orders) rate(j Job) int {
	if o.Rate != nil {
		return *o.Rate
	}
	return j.Rate
}

// decode treats text that is absent or damaged as the zero value.
func decode[T any](text string) T {
	var value, zero T
	if json.Unmarshal([]byte(text), &value) != nil {
		return zero
	}
	return value
}

// update edits a field that holds JSON.
func update[T any](ctx context.Context, s *control.State, field string, edit func(*T) error) error {
	_, err := s.Update(ctx, field, func(old string) (string, error) {
		value := decode[T](old)
		err := edit(&value)
		return string(encode(value)), err
	})
	return err
}

// at returns the progress as it applies to the job's current stage.
func (p progress) at(j Job) progress {
	if p.Stage >= j.Stage {
		return p
	}
	p.Passes = 0
	return progress{Title: j.Title, Kind: j.Kind, Stage: j.Stage, Cancelled: j.Cancelled, Started: p.Started, Result: p.Result}
}

func (p progress) count() (seen, total int64) {
	for _, c := range p.Lanes {
		seen += c.Seen
		if c.Done {
			total += c.Seen
		} else {
			total += max(c.Seen, c.Total)
		}
	}
	return seen, total
}

// fingerprint changes whenever keys may have changed shard, which could take
// them from ahead of one cursor to behind another.
func fingerprint(rec *control.Record) string {
	hash := sha256.New()
	for _, layout := range []*control.Layout{&rec.Layout, rec.From} {
		if layout == nil {
			continue
		}
		hash.Write(encode(layout.Routing))
		for _, rule := range layout.Rules {
			if rule.Phase, rule.Opened = "", false; len(rec.Shards) > 1 {
				hash.Write(encode(rule))
			}
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}
