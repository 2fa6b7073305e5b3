// Package job runs long work inside a proxy: moves, backfills, verifies and
// sweeps. Unfinished jobs are listed in the control record, and their cursors
// live beside it, so any proxy can carry a job on.
//
// A job is a chain of stages. A stage walks lanes, a batch at a time, and ends
// with a fenced change that may start the next stage. Batches run inside an
// epoch and must be idempotent: a batch may be repeated, and two proxies may
// work on one job for a moment. No safety rests on who owns a job.
package job

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hashfold/hashfold/internal/control"
)

// Job is an unfinished job, as the control record lists it.
type Job struct {
	ID int `json:"-"`
	// Kind names the handler of the current stage.
	Kind string `json:"-"`
	// Title says what the whole job is for, as in "add shard c".
	Title string `json:"title"`
	// Stage counts from 1. Each stage has its own cursors.
	Stage int `json:"stage"`
	// Rate is the cap on keys per second that the job began with. Zero is none.
	Rate int `json:"rate,omitempty"`
	// Cancelled marks a job whose stages now undo its work.
	Cancelled bool `json:"cancelled,omitempty"`
	// Args are those of the current stage.
	Args json.RawMessage `json:"args"`
}

// Stage is one step of a job.
type Stage struct {
	kind string
	args json.RawMessage
}

// NewStage returns a stage for the handler of kind. args must be plain data
// that JSON can hold.
func NewStage[Args any](kind string, args Args) *Stage {
	return &Stage{kind: kind, args: encode(args)}
}

// ArgsOf returns the arguments of a job's current stage.
func ArgsOf[Args any](j Job) (Args, error) {
	var args Args
	if err := json.Unmarshal(j.Args, &args); err != nil {
		return args, fmt.Errorf("reading the arguments of job %d: %w", j.ID, err)
	}
	return args, nil
}

// In returns the unfinished jobs of a record, oldest first.
func In(rec *control.Record) []Job {
	jobs := make([]Job, len(rec.Jobs))
	for i, listed := range rec.Jobs {
		// An entry that cannot be read has no arguments, which ArgsOf reports.
		_ = json.Unmarshal(listed.Args, &jobs[i])
		jobs[i].ID, jobs[i].Kind = listed.ID, listed.Kind
	}
	return jobs
}

// Find returns the unfinished job with the given id.
func Find(rec *control.Record, id int) (Job, bool) {
	for _, j := range In(rec) {
		if j.ID == id {
			return j, true
		}
	}
	return Job{}, false
}

// Add lists a new job and returns its id. Call it within a change: the job
// starts when the change commits.
func Add(rec *control.Record, title string, rate int, first *Stage) int {
	// Versions never repeat, so ids need no counter that could be lost.
	id := int(rec.Version)
	for _, j := range rec.Jobs {
		id = max(id, j.ID+1)
	}
	j := Job{ID: id, Kind: first.kind, Title: title, Stage: 1, Rate: rate, Args: first.args}
	rec.Jobs = append(rec.Jobs, j.listed())
	return id
}

// Remove drops a job within a change. Unless it had finished, it counts as cancelled.
func Remove(rec *control.Record, id int) {
	rec.Jobs = slices.DeleteFunc(rec.Jobs, func(j control.Job) bool { return j.ID == id })
}

// advance puts j at its next stage, or drops it if there is none.
func advance(rec *control.Record, j Job, next *Stage) {
	if next == nil {
		Remove(rec, j.ID)
		return
	}
	j.Kind, j.Args = next.kind, next.args
	j.Stage++
	for i := range rec.Jobs {
		if rec.Jobs[i].ID == j.ID {
			rec.Jobs[i] = j.listed()
		}
	}
}

func (j Job) listed() control.Job {
	return control.Job{ID: j.ID, Kind: j.Kind, Args: encode(j)}
}

func encode[T any](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic("job: " + err.Error())
	}
	return text
}
