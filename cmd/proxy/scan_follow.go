package main

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
)

const scanPollEvery = 500 * time.Millisecond

// scanCaller shows the progress of a scan while a request is out, and so never
// over a question.
type scanCaller struct {
	c    *console
	scan job.Scan
}

// scanning returns a console for requests that scan keys, and what they must carry.
func scanning(c *console) (*console, job.Scan) {
	scan, following := job.Scan{Token: rand.Text()}, *c
	following.client = scanCaller{c, scan}
	return &following, scan
}

func (s scanCaller) Operate(ctx context.Context, verb string, request []byte) ([]byte, error) {
	polling, stop := context.WithCancel(ctx)
	var shown sync.WaitGroup
	defer shown.Wait()
	defer stop()
	shown.Go(func() {
		view := progressView{c: s.c, printed: time.Now()}
		defer view.clear()
		for clock.Sleep(polling, scanPollEvery) {
			// The request itself reports any fault.
			if status, err := operator.Call[job.Status](polling, s.c.client, job.VerbScan, s.scan); err == nil && status.Seen > 0 {
				view.show(status)
			}
		}
	})
	return s.c.client.Operate(ctx, verb, request)
}
