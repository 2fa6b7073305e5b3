package job

import (
	"context"

	"github.com/hashfold/hashfold/internal/operator"
)

// Request names a job in an operator's command.
type Request struct {
	ID int `json:"id"`
	// Rate, in job.resume, is the new cap.
	Rate *int `json:"rate,omitempty"`
}

// Handle adds the verbs job.list, job.status, job.pause, job.resume, job.cancel and job.scan.
func (r *Runner) Handle(mux *operator.Mux) {
	operator.Handle(mux, "job.list", func(ctx context.Context, _ struct{}) ([]Status, error) { return r.List(ctx) })
	operator.Handle(mux, VerbScan, r.scanStatus)
	for verb, act := range map[string]func(context.Context, Request) error{
		"job.status": func(context.Context, Request) error { return nil },
		"job.pause":  func(ctx context.Context, q Request) error { return r.Pause(ctx, q.ID) },
		"job.resume": func(ctx context.Context, q Request) error { return r.Resume(ctx, q.ID, q.Rate) },
		"job.cancel": func(ctx context.Context, q Request) error { return r.Cancel(ctx, q.ID) },
	} {
		operator.Handle(mux, verb, func(ctx context.Context, q Request) (Status, error) {
			if err := act(ctx, q); err != nil {
				return Status{}, err
			}
			return r.Status(ctx, q.ID)
		})
	}
}
