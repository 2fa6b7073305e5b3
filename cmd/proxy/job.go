package main

import (
	"cmp"
	"strconv"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/job"
)

func init() { commands = append(commands, newJobCommand) }

func newJobCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "job", Short: "Watch and steer moves, backfills and other long work"}
	cmd.AddCommand(
		operatorCommand(&cobra.Command{Use: "list", Short: "List unfinished and recent jobs"}, listJobs),
		operatorCommand(&cobra.Command{Use: "pause ID", Short: "Pause a job", Args: cobra.ExactArgs(1)},
			func(c *console, args []string) error { return steerJob(c, "job.pause", args[0], nil) }),
		newJobResumeCommand(),
		operatorCommand(&cobra.Command{Use: "wait [ID]", Short: "Follow a job, or all, to the end", Args: cobra.MaximumNArgs(1)}, waitForJobs),
		newJobCancelCommand(),
	)
	return cmd
}

func newJobResumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume ID", Short: "Resume a job, or change its rate", Args: cobra.ExactArgs(1)}
	rate := cmd.Flags().Int("rate", 0, "work on at most `N` keys a second; 0 lifts the cap (default: as before)")
	return operatorCommand(cmd, func(c *console, args []string) error {
		if !cmd.Flags().Changed("rate") {
			return steerJob(c, "job.resume", args[0], nil)
		}
		return steerJob(c, "job.resume", args[0], rate)
	})
}

func newJobCancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel ID", Short: "Cancel a job; a move takes its keys back", Args: cobra.ExactArgs(1)}
	detach := cmd.Flags().Bool("detach", false, "do not wait for keys to move back")
	return operatorCommand(cmd, func(c *console, args []string) error {
		s, err := callJob(c, "job.cancel", args[0], nil)
		if err == nil && !*detach {
			s, err = awaitJob(c, s.ID)
		}
		if err != nil {
			return err
		}
		return c.show(s, func() { printJobs(c, s) })
	})
}

func callJob(c *console, verb, arg string, rate *int) (job.Status, error) {
	id, err := strconv.Atoi(arg)
	if err != nil {
		return job.Status{}, usagef("%q is not a job's number: see `hashfold job list`", arg)
	}
	return call[job.Status](c, verb, job.Request{ID: id, Rate: rate})
}

func steerJob(c *console, verb, arg string, rate *int) error {
	s, err := callJob(c, verb, arg, rate)
	if err != nil {
		return err
	}
	return c.show(s, func() { printJobs(c, s) })
}

func listJobs(c *console, _ []string) error {
	jobs, err := call[[]job.Status](c, "job.list", struct{}{})
	if err != nil {
		return err
	}
	return c.show(jobs, func() { printJobs(c, jobs...) })
}

func waitForJobs(c *console, args []string) error {
	if len(args) == 1 {
		s, err := callJob(c, "job.status", args[0], nil)
		if err == nil {
			s, err = followJob(c, s.ID)
		}
		if err != nil {
			return err
		}
		return c.show(s, func() { printJobs(c, s) })
	}
	jobs, err := call[[]job.Status](c, "job.list", struct{}{})
	if err != nil {
		return err
	}
	followed := []job.Status{}
	for _, s := range jobs {
		if !s.State.Ended() {
			ended, fault := followJob(c, s.ID)
			followed, err = append(followed, ended), cmp.Or(err, fault)
		}
	}
	if err != nil {
		return err
	}
	return c.show(followed, func() { printJobs(c, followed...) })
}

func printJobs(c *console, jobs ...job.Status) {
	if len(jobs) == 0 {
		c.printf("No jobs.\n")
		return
	}
	rows := make([]table.Row, len(jobs))
	for i, s := range jobs {
		rate := "-"
		if s.Rate > 0 {
			rate = strconv.Itoa(s.Rate)
		}
		rows[i] = table.Row{s.ID, s.Title, s.Kind, s.State, rate, progressText(s)}
	}
	c.table(table.Row{"id", "job", "stage", "state", "rate", "progress"}, rows...)
}
