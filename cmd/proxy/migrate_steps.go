package main

import (
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/dualwrite/backfill"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/rollback"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/move"
	"github.com/hashfold/hashfold/internal/operator"
)

// stepResult is what every step of a migration reports.
type stepResult struct {
	migration.Step
	// Outcome is the job's, unless the command did not wait for it.
	Outcome   *job.Status `json:"outcome,omitempty"`
	Overruled *overruled  `json:"overruled,omitempty"`
	Next      string      `json:"next,omitempty"`

	phase string
}

// stepCounts are the counts that a step may report, and what they mean.
var stepCounts = [][2]string{
	{move.Moved, "keys moved"},
	{backfill.Folded, "keys folded"},
	{backfill.Stayed, "keys stay under their own names, since no field can hold them exactly"},
	{backfill.Conflicts, "keys differ from their adopted field; verify lists them"},
	{verify.Compared, "keys compared"},
	{verify.Unfolded, "of them stay under their own names, since no field can hold them exactly"},
	{verify.Repaired, "missing copies made"},
	{rollback.Restored, "fields restored as strings"},
	{rollback.Left, "fields stay in their hashes, since no string can stand for them"},
}

// conclude follows a step's job, and reports where the rule then stands.
func conclude(c *console, flags *jobFlags, r *stepResult) error {
	if r.DryRun {
		return c.show(r, func() {
			c.printf("Dry run: nothing stands in the way, and nothing was changed.\n")
			if len(r.Terms) > 0 {
				c.printf("It would ask for consent:\n")
			}
			for _, term := range r.Terms {
				c.printf("  %s\n", term)
			}
		})
	}
	if r.Job != 0 && !flags.detach {
		outcome, err := followJob(c, r.Job)
		if err != nil {
			return err
		}
		r.Outcome = &outcome
	}
	status, err := call[migration.Status](c, migration.VerbStatus, migration.StatusRequest{Target: migration.TargetOf(r.Rule)})
	if err != nil {
		return err
	}
	now := status.Rules[0]
	r.Rule, r.Next, r.phase = now.Rule, now.Next, phaseText(now)
	return c.show(r, func() { printStep(c, r) })
}

func printStep(c *console, r *stepResult) {
	if o := r.Overruled; o != nil {
		c.printf("%s values overruled, and saved in %s\n", humanize.Comma(int64(o.Count)), o.File)
	}
	switch {
	case r.Outcome != nil:
		for _, count := range stepCounts {
			if n := r.Outcome.Counts[count[0]]; n > 0 {
				c.printf("%s %s\n", humanize.Comma(n), count[1])
			}
		}
		for _, note := range r.Outcome.Notes {
			c.printf("  %s\n", note)
		}
		if r.Outcome.Kind == migration.KindVerify {
			c.printf("%s differences\n", humanize.Comma(r.Outcome.Counts[verify.Differences]))
		}
	case r.Job != 0:
		c.printf("Job %d is running.\n", r.Job)
	case r.Already:
		c.printf("That was done already.\n")
	}
	c.printf("Rule %s: %s\n", keyspace.Text(r.Rule.Template), r.phase)
	if r.Next != "" {
		c.printf("Next: %s\n", r.Next)
	}
}

func saveToFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("save-to", "", "save overruled values in this new `file` (default hashfold-overruled-TIME.resp)")
}

func newStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start RULE", Short: "Put a rule in force, then move and backfill its keys", Args: cobra.ExactArgs(1),
		Example: "  hashfold migrate start 'user:<id>:<field>'\n  hashfold migrate start 'session:<field>' --buckets 4096",
	}
	ruleOf, flags, saveTo := ruleFlags(cmd), addJobFlags(cmd), saveToFlag(cmd)
	prefer := cmd.Flags().String("prefer", "", "with --adopt, the `copy` that wins where they differ: string or hash")
	return operatorCommand(cmd, func(c *console, args []string) (err error) {
		request := migration.StartRequest{Prefer: verify.Side(*prefer), DryRun: flags.dryRun, Rate: flags.rate}
		if request.Rule, err = ruleOf(args[0]); err != nil {
			return err
		}
		var checking *console
		checking, request.Scan = scanning(c)
		started, err := call[migration.Started](checking, migration.VerbStart, request)
		if err != nil {
			return err
		}
		var result stepResult
		if started.Unsettled {
			if result.Overruled, err = overrule(c, request.Rule, request.Prefer, *saveTo, flags.rate); err != nil {
				return err
			}
			request.Settled = true
			if started, err = call[migration.Started](checking, migration.VerbStart, request); err != nil {
				return err
			}
		}
		if result.Step = started.Step; result.DryRun && !c.json {
			c.printf("The rule has %s keys. %s would move, and %s values would be overruled.\n",
				humanize.Comma(started.Names.Keys), humanize.Comma(started.Names.Move), humanize.Comma(started.Conflicts.Count))
		}
		if started.Names.Keys+started.Names.Collisions.Count == 0 && !started.Already && !c.json {
			c.printf("No key matches this rule yet. If some should, check its spelling and --db.\n")
		}
		return conclude(c, flags, &result)
	})
}

// stepCommand completes a command that takes a step on a rule in force.
func stepCommand(cmd *cobra.Command, run func(*console, *jobFlags, migration.Request) error) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	targetOf, flags := targetFlag(cmd), addJobFlags(cmd)
	return operatorCommand(cmd, func(c *console, args []string) error {
		return run(c, flags, migration.Request{Target: targetOf(args[0]), DryRun: flags.dryRun, Rate: flags.rate})
	})
}

// take takes a step that needs nothing more from this side.
func take[Request any](c *console, flags *jobFlags, verb string, request Request) error {
	step, err := call[migration.Step](c, verb, request)
	if err != nil {
		return err
	}
	return conclude(c, flags, &stepResult{Step: step})
}

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify RULE", Short: "Compare every string with its field"}
	repair, saveTo := cmd.Flags().Bool("repair", false, "make both copies what clients see"), saveToFlag(cmd)
	return stepCommand(cmd, func(c *console, flags *jobFlags, request migration.Request) (err error) {
		// A verify without --repair is its own dry run.
		repairing := *repair && !request.DryRun
		var result stepResult
		if repairing {
			if result.Overruled, err = overruleStale(c, request, *saveTo); err != nil {
				return err
			}
		}
		request.DryRun = false
		result.Step, err = call[migration.Step](c, migration.VerbVerify, migration.VerifyRequest{Request: request, Repair: repairing})
		if err != nil {
			return err
		}
		if err := conclude(c, flags, &result); err != nil || result.Outcome == nil {
			return err
		}
		if n := result.Outcome.Counts[verify.Differences]; n > 0 {
			return operator.Refuse("verify found "+humanize.Comma(n)+" differences",
				"stop any client that bypasses hashfold, then run `"+migration.Command("verify", result.Rule)+" --repair`")
		}
		return nil
	})
}

// overruleStale replaces the copies that clients do not see, if a verify may run at all.
func overruleStale(c *console, request migration.Request, saveTo string) (*overruled, error) {
	request.DryRun = true
	step, err := call[migration.Step](c, migration.VerbVerify, migration.VerifyRequest{Request: request})
	if err != nil {
		return nil, err
	}
	return overrule(c, step.Rule, migration.Winner(step.Rule), saveTo, request.Rate)
}

func newCutoverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cutover RULE", Short: "Believe the fields, and open the hashes to new code"}
	ignore := cmd.Flags().Bool("ignore-name-uses", false, "go on though commands have used the hashes' names")
	return stepCommand(cmd, func(c *console, flags *jobFlags, request migration.Request) error {
		return take(c, flags, migration.VerbCutover, migration.CutoverRequest{Request: request, IgnoreNameUses: *ignore})
	})
}

func newFinishCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "finish RULE", Short: "Delete the strings, which frees the memory"}
	return stepCommand(cmd, func(c *console, flags *jobFlags, request migration.Request) error {
		return take(c, flags, migration.VerbFinish, request)
	})
}

func newRetireCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "retire RULE", Short: "Drop a finished rule for good"}
	return stepCommand(cmd, func(c *console, flags *jobFlags, request migration.Request) error {
		return take(c, flags, migration.VerbRetire, request)
	})
}

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rollback RULE", Short: "Turn the fields back into strings, and drop the rule"}
	path := cmd.Flags().String("to-file", "", "change nothing, and write the strings to this `file` for redis-cli --pipe")
	return stepCommand(cmd, func(c *console, flags *jobFlags, request migration.Request) error {
		switch {
		case *path == "":
			return take(c, flags, migration.VerbRollback, request)
		case flags.detach || flags.rate > 0:
			return usagef("this command writes the file itself, so --to-file takes neither --detach nor --rate")
		}
		return exportRule(c, request.Target, *path, request.DryRun)
	})
}
