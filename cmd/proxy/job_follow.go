package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
)

const (
	pollEvery = 100 * time.Millisecond
	// lineEvery is how often progress is printed where no bar can be drawn.
	lineEvery = 5 * time.Second
	// proxyPatience lets a proxy restart without ending the command.
	proxyPatience = 5 * time.Second
)

// jobFlags are those of every command that starts a job.
type jobFlags struct {
	detach, dryRun bool
	rate           int
}

func addJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{}
	cmd.Flags().BoolVar(&f.detach, "detach", false, "return once the job has started")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "say what would happen, and change nothing")
	addRateFlag(cmd, &f.rate)
	return f
}

func addRateFlag(cmd *cobra.Command, rate *int) {
	cmd.Flags().Func("rate", "work on at most `N` keys a second (default: no cap)", func(text string) (err error) {
		if *rate, err = strconv.Atoi(text); err != nil || *rate < 0 {
			return errors.New("want a number of keys a second, or 0 for no cap")
		}
		return nil
	})
}

// followJob shows a job's progress until it ends. It fails unless the job was done.
func followJob(c *console, id int) (job.Status, error) {
	s, err := awaitJob(c, id)
	switch {
	case err != nil || s.State == job.Done:
		return s, err
	case s.State == job.Failed:
		return s, fmt.Errorf("job %d (%s) failed: %s", id, s.Title, s.Reason)
	}
	return s, fmt.Errorf("job %d (%s) was cancelled", id, s.Title)
}

// awaitJob shows a job's progress until it ends, in whatever way.
func awaitJob(c *console, id int) (job.Status, error) {
	view := progressView{c: c, printed: time.Now()}
	defer view.clear()
	for answered, wait := time.Now(), pollEvery/8; ; wait = min(2*wait, pollEvery) {
		s, err := operator.Call[job.Status](c.ctx, c.client, "job.status", job.Request{ID: id})
		_, refused := errors.AsType[*operator.Refusal](err)
		switch {
		case err == nil && s.State.Ended(), refused:
			return s, err
		case err == nil:
			answered = time.Now()
			view.show(s)
		case time.Since(answered) > proxyPatience:
			return s, fmt.Errorf("%w; the job goes on in any live proxy: follow it with `hashfold job wait %d`", err, id)
		}
		if !clock.Sleep(c.ctx, wait) {
			return s, c.ctx.Err()
		}
	}
}

// progressView draws a bar on a terminal, and elsewhere prints a line now and then.
type progressView struct {
	c       *console
	bar     *progressbar.ProgressBar
	printed time.Time
	state   job.State
}

func (v *progressView) show(s job.Status) {
	const steps = 1000
	switch {
	case v.c.json:
	case isTerminal(v.c.errOut):
		if v.bar == nil {
			v.bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(v.c.errOut), progressbar.OptionSetWidth(20),
				progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
				progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionUseANSICodes(true))
		}
		v.bar.Describe(s.Kind + ": " + paceText(s) + "\x1b[K")
		// A full bar would finish for good, and another stage may follow.
		_ = v.bar.Set64(min(steps*s.Seen/max(s.Total, 1), steps-1))
	case time.Since(v.printed) >= lineEvery || s.State != v.state && s.State != job.Running:
		v.printed, v.state = time.Now(), s.State
		if s.ID != 0 {
			fmt.Fprintf(v.c.errOut, "job %d, ", s.ID)
		}
		fmt.Fprintf(v.c.errOut, "%s: %s\n", s.Kind, progressText(s))
	}
}

func (v *progressView) clear() {
	if v.bar != nil {
		_ = v.bar.Clear()
	}
}

// progressText says in one line how far a job has come, or how it ended.
func progressText(s job.Status) string {
	if !s.State.Ended() {
		return fmt.Sprintf("%d%%, %s", 100*s.Seen/max(s.Total, 1), paceText(s))
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(s.Counts)) {
		parts = append(parts, humanize.Comma(s.Counts[name])+" "+name)
	}
	if s.Reason != "" {
		parts = append(parts, s.Reason)
	}
	return strings.Join(parts, ", ")
}

func paceText(s job.Status) string {
	text := fmt.Sprintf("%s of %s keys", humanize.Comma(s.Seen), humanize.Comma(s.Total))
	switch {
	case s.State == job.Paused:
		return fmt.Sprintf("%s, paused (hashfold job resume %d)", text, s.ID)
	case s.State == job.Waiting:
		return text + ", waiting: " + s.Reason
	case s.SecondsLeft > 0:
		return fmt.Sprintf("%s, %s a second, %v left", text, humanize.Comma(s.Speed), time.Duration(s.SecondsLeft)*time.Second)
	}
	return text
}
