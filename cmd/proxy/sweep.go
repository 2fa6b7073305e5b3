package main

import (
	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/dualwrite/sweep"
)

func init() { commands = append(commands, newSweepCommand) }

// swept is a sweep's report.
type swept struct {
	Job      int    `json:"job"`
	DryRun   bool   `json:"dry_run"`
	Rounds   int64  `json:"rounds"`
	Found    int64  `json:"found"`
	Deleted  int64  `json:"deleted"`
	Unjudged int64  `json:"unjudged"`
	Cursor   uint64 `json:"cursor"`
	Left     int64  `json:"left"`
}

func newSweepCommand() *cobra.Command {
	var (
		request sweep.Request
		match   string
	)
	cmd := &cobra.Command{
		Use:     "sweep KEY --expired-by JSON_FIELD",
		Short:   "Delete the expired fields of a big hash, a few at a time",
		Example: "  hashfold sweep sessions --match 'web:*' --expired-by expires_at --execute",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&request.ExpiredBy, "expired-by", "", "the JSON `field` that holds each value's expiry: Unix seconds, milliseconds or RFC 3339")
	cmd.Flags().StringVar(&match, "match", "", "judge only the fields that match this `glob`")
	cmd.Flags().BoolVar(&request.Execute, "execute", false, "delete; without this, only count")
	cmd.Flags().IntVar(&request.DB, "db", 0, "the hash's `database`")
	flags := addJobFlags(cmd)
	_ = cmd.MarkFlagRequired("expired-by") // the flag exists
	return operatorCommand(cmd, func(c *console, args []string) error {
		request.Key, request.Match, request.Rate = []byte(args[0]), []byte(match), flags.rate
		request.Execute = request.Execute && !flags.dryRun
		started, err := call[sweep.Response](c, sweep.Verb, request)
		if err != nil {
			return err
		}
		if flags.detach {
			return c.show(started, func() { c.printf("Job %d is running.\nNext: hashfold job wait %[1]d\n", started.Job) })
		}
		status, err := followJob(c, started.Job)
		if err != nil {
			return err
		}
		n := status.Counts
		report := swept{started.Job, !request.Execute, n[sweep.Rounds], n[sweep.Found], n[sweep.Deleted], n[sweep.Unjudged], status.Cursor, n[sweep.Left]}
		return c.show(report, func() { printSwept(c, report) })
	})
}

func printSwept(c *console, s swept) {
	count := humanize.Comma
	c.table(nil,
		table.Row{"Rounds", count(s.Rounds)},
		table.Row{"Found expired", count(s.Found)},
		table.Row{"Deleted", count(s.Deleted)},
		table.Row{"Kept unjudged", count(s.Unjudged)},
		table.Row{"Last cursor", s.Cursor},
		table.Row{"Left", count(s.Left)},
	)
	if s.DryRun {
		c.printf("Dry run: nothing was deleted. Add --execute to delete.\n")
	}
}
