package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/keyspace"
)

func newMigrateStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status [RULE]", Short: "Show each rule's phase, and what to run next", Args: cobra.MaximumNArgs(1)}
	targetOf := targetFlag(cmd)
	return operatorCommand(cmd, func(c *console, args []string) error {
		var request migration.StatusRequest
		if len(args) > 0 {
			request.Target = targetOf(args[0])
		}
		status, err := call[migration.Status](c, migration.VerbStatus, request)
		if err != nil {
			return err
		}
		status.History = nil // it is for charts
		return c.show(status, func() {
			if len(status.Rules) == 0 {
				c.printf("No rule is in force.\nNext: hashfold migrate discover\n")
			}
			for i, rule := range status.Rules {
				if i > 0 {
					c.printf("\n")
				}
				c.table(nil, ruleRows(rule, status.Memory)...)
			}
		})
	})
}

func ruleRows(s migration.RuleStatus, memory int64) []table.Row {
	count := humanize.Comma
	name := keyspace.Text(s.Template)
	if s.DB != 0 {
		name += fmt.Sprintf(" in database %d", s.DB)
	}
	rows := []table.Row{{"Rule", name}, {"Phase", phaseText(s)}}
	add := func(name, format string, args ...any) {
		rows = append(rows, table.Row{name, fmt.Sprintf(format, args...)})
	}
	if s.Job != nil {
		add("Progress", "job %d: %s", s.Job.ID, progressText(*s.Job))
	}
	if v := s.Verified; v != nil {
		add("Verified", "%s, with %s differences and %s keys unfolded", humanize.Time(v.At), count(v.Differences), count(v.Unfolded))
	}
	add("Differences seen", "%s, in %s commands on legacy keys", count(s.Differences), count(s.Commands))
	if s.HashNameUses > 0 {
		add("Hash names used", "by %s commands, before they were open", count(s.HashNameUses))
	}
	if s.Refused > 0 {
		add("Refused", "%s commands", count(s.Refused))
	}
	if s.LastUse.IsZero() {
		add("Last legacy use", "none")
	} else {
		add("Last legacy use", "%s", humanize.Time(s.LastUse))
	}
	if s.MemoryBefore > 0 && memory > 0 {
		add("Memory", "%s before, %s now (%+d%%)", memoryText(s.MemoryBefore), memoryText(memory), 100*(memory-s.MemoryBefore)/s.MemoryBefore)
	}
	if s.Next != "" {
		add("Next", "%s", s.Next)
	}
	return rows
}
