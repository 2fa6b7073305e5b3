package job

import (
	"maps"
	"slices"
	"time"
)

// State is where a job stands.
type State string

// The states. The last three are final.
const (
	Running   State = "running"
	Waiting   State = "waiting"
	Paused    State = "paused"
	Done      State = "done"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Done || s == Failed || s == Cancelled }

// Status describes a job to an operator.
type Status struct {
	ID    int    `json:"id"`
	Title string `json:"title"`
	// Kind and Stage are those of the current or last stage.
	Kind  string `json:"kind"`
	Stage int    `json:"stage"`
	State State  `json:"state"`
	// Reason says why the job waits, or why it failed.
	Reason string `json:"reason,omitempty"`
	// Owner is the proxy that runs the job.
	Owner string `json:"owner,omitempty"`
	// Seen of about Total keys have been looked at in this stage.
	Seen  int64 `json:"seen"`
	Total int64 `json:"total"`
	// Speed is in keys seen per second, and Rate is the cap, if any.
	Speed int64 `json:"speed"`
	Rate  int   `json:"rate,omitempty"`
	// SecondsLeft estimates the rest of this stage. Zero means unknown.
	SecondsLeft int64 `json:"seconds_left,omitempty"`
	// Cursor is that of the first unfinished lane, or 0.
	Cursor  uint64    `json:"cursor"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	Result
}

func (r *Result) count(name string, n int64) {
	if r.Counts == nil {
		r.Counts = map[string]int64{}
	}
	r.Counts[name] += n
}

func (r *Result) note(text string) {
	if len(r.Notes) < MaxNotes && !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Result) add(other Result) {
	for name, n := range other.Counts {
		r.count(name, n)
	}
	for _, text := range other.Notes {
		r.note(text)
	}
}

func (r Result) clone() Result {
	return Result{Counts: maps.Clone(r.Counts), Notes: slices.Clone(r.Notes), Passes: r.Passes}
}
