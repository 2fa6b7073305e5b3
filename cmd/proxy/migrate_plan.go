package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/plan"
	"github.com/hashfold/hashfold/internal/keyspace"
)

func newDiscoverCommand() *cobra.Command {
	var request migration.DiscoverRequest
	cmd := &cobra.Command{Use: "discover", Short: "Scan the pool and propose rules"}
	cmd.Flags().IntVar(&request.DB, "db", 0, "the `database` to scan")
	addRateFlag(cmd, &request.Rate)
	return operatorCommand(cmd, func(c *console, _ []string) error {
		c, request.Scan = scanning(c)
		found, err := call[migration.Discovered](c, migration.VerbDiscover, request)
		if err != nil {
			return err
		}
		return c.show(found, func() { printProposals(c, found.Rules) })
	})
}

func printProposals(c *console, reports []plan.Report) {
	if len(reports) == 0 {
		c.printf("No string keys of a shape such as user:1:name were found outside the rules in force.\n")
		return
	}
	var rows []table.Row
	for _, r := range reports {
		rule, saving := keyspace.Text(r.Rule.Template), "would not pay"
		if r.Rule.Buckets > 0 {
			rule += fmt.Sprintf(" --buckets %d", r.Rule.Buckets)
		}
		if saved := r.Memory.Now - r.Memory.End; r.Pays {
			saving = fmt.Sprintf("%s (%d%%)", memoryText(saved), min(100*saved/r.Strings, 99))
		}
		rows = append(rows, table.Row{rule, humanize.Comma(r.Keys), typesText(r.Types), fieldsText(r, 5), saving})
	}
	c.table(table.Row{"rule", "keys", "types", "fields", "likely saving"}, rows...)
	c.printf("\nNext: %s\n", migration.Command("plan", reports[0].Rule))
}

func memoryText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func typesText(types map[string]int64) string {
	names := slices.Sorted(maps.Keys(types))
	if len(names) > 1 {
		for i, name := range names {
			names[i] = humanize.Comma(types[name]) + " " + name
		}
	}
	return strings.Join(names, ", ")
}

func fieldsText(r plan.Report, most int) string {
	if r.MoreFields && r.Fields[0].Keys == 1 {
		return "(ids)"
	}
	var names []string
	for _, field := range r.Fields[:min(most, len(r.Fields))] {
		names = append(names, field.Name)
	}
	if r.MoreFields || len(r.Fields) > most {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}

func newPlanCommand() *cobra.Command {
	var request migration.PlanRequest
	cmd := &cobra.Command{
		Use: "plan RULE", Short: "Say what a rule would do, and change nothing", Args: cobra.ExactArgs(1),
		Example: "  hashfold migrate plan 'user:<id>:<field>' --watch 30s",
	}
	ruleOf := ruleFlags(cmd)
	addRateFlag(cmd, &request.Rate)
	cmd.Flags().DurationVar(&request.Watch, "watch", 0, "count the live commands that the rule would refuse, for this `duration` (uses MONITOR)")
	return operatorCommand(cmd, func(c *console, args []string) (err error) {
		if request.Rule, err = ruleOf(args[0]); err != nil {
			return err
		}
		if request.Watch < 0 {
			return usagef("--watch cannot be negative")
		}
		c, request.Scan = scanning(c)
		p, err := call[migration.Plan](c, migration.VerbPlan, request)
		if err != nil {
			return err
		}
		return c.show(p, func() { printPlan(c, p) })
	})
}

func printPlan(c *console, p migration.Plan) {
	count := humanize.Comma
	rows := []table.Row{{"Rule", keyspace.Text(p.Rule.Template)}, {"Keys", count(p.Keys)}}
	add := func(n int64, name, format string) {
		if n > 0 {
			rows = append(rows, table.Row{name, fmt.Sprintf(format, count(n))})
		}
	}
	add(p.Fold, "  would fold", "%s, into about "+count(p.Hashes)+" hashes")
	add(p.Stay.Type, "  would stay", "%s that are not strings")
	add(p.Stay.Expiry, "  would stay", "%s that expire, which a field here cannot")
	add(p.Stay.Hash, "  would stay", "%s whose hash's name holds another type, or expires")
	add(p.Move, "  would move", "%s, to their hash's shard")
	if len(p.Fields) > 0 {
		rows = append(rows, table.Row{"Fields", fieldsText(p.Report, 12)})
	}
	rows = append(rows, table.Row{"Name collisions", count(p.Collisions.Count)}, table.Row{"Field conflicts", count(p.Conflicts.Count)})
	c.table(nil, rows...)

	rows = nil
	memory := func(shard, server, expiry string, m plan.Memory) {
		rows = append(rows, table.Row{shard, server, expiry, memoryText(m.Now), memoryText(m.Peak), memoryText(m.End)})
	}
	for _, s := range p.Servers {
		memory(keyspace.Text(s.Shard), s.Version, map[bool]string{true: "fold", false: "stay"}[s.FoldsExpiry], s.Memory)
	}
	if len(p.Servers) > 1 {
		memory("all", "", "", p.Memory)
	}
	c.printf("\n")
	c.table(table.Row{"shard", "server", "expiring keys", "memory now", "at the peak", "at the end"}, rows...)
	if saved := p.Memory.Now - p.Memory.End; p.Pays {
		c.printf("\nFolding would save about %s, %d%% of the pool's memory.\n", memoryText(saved), 100*saved/p.Memory.Now)
	}
	for _, line := range p.Advice {
		c.printf("\n%s\n", line)
	}
	if p.Traffic != nil {
		printTraffic(c, *p.Traffic)
	}
	if len(p.Terms) > 0 {
		c.printf("\nstart would ask for consent:\n  %s\n", strings.Join(p.Terms, "\n  "))
	}
	for _, refusal := range p.Obstacles {
		c.printf("\nstart would refuse: %v\n", refusal)
	}
	if len(p.Obstacles) == 0 && p.Pays {
		c.printf("\nNext: %s\n", migration.Command("start", p.Rule))
	}
}

func printTraffic(c *console, t plan.Traffic) {
	var (
		rows    []table.Row
		refused int64
	)
	for _, r := range t.Refused {
		rows, refused = append(rows, table.Row{r.Command, humanize.Comma(r.Count), r.Example, r.Reason}), refused+r.Count
	}
	c.printf("\nWatched %s commands: %s used legacy keys, and %s would be refused or see no key.\n",
		humanize.Comma(t.Commands), humanize.Comma(t.Legacy), humanize.Comma(refused))
	if len(rows) > 0 {
		c.table(table.Row{"command", "count", "example", "why"}, rows...)
	}
}
