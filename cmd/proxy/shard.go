package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/reshard"
)

func init() { commands = append(commands, newShardCommand) }

func newShardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "shard", Short: "List, add, remove and replace shards"}
	cmd.AddCommand(
		operatorCommand(&cobra.Command{Use: "list", Short: "Show the shards and the live proxies"}, listShards),
		newShardLocateCommand(), newShardAddCommand(), newShardRemoveCommand(), newShardReplaceCommand(),
	)
	return cmd
}

func listShards(c *console, _ []string) error {
	l, err := call[reshard.Listing](c, "shard.list", struct{}{})
	if err != nil {
		return err
	}
	return c.show(l, func() {
		c.printf("Pool %s, version %d, %s routing\n\n", l.Pool, l.Version, l.Routing)
		var rows []table.Row
		for _, s := range l.Shards {
			keys, memory := humanize.Comma(s.Keys), humanize.IBytes(uint64(s.Memory))
			if s.Memory == 0 {
				keys, memory = "-", "-"
			} else if s.MaxMemory > 0 {
				memory += " of " + humanize.IBytes(uint64(s.MaxMemory))
			}
			rows = append(rows, table.Row{
				keyspace.Text(s.Name), s.Addr, s.Health, fmt.Sprintf("%.1f%%", 100*s.Share), keys, memory, strings.TrimSpace(s.Change + " " + s.Fault),
			})
		}
		c.table(table.Row{"shard", "address", "health", "share", "keys", "memory", ""}, rows...)
		if rows = nil; len(l.Proxies) > 0 {
			for _, p := range l.Proxies {
				rows = append(rows, table.Row{keyspace.Text(p.ID), keyspace.Text(p.Listen), p.From, p.Version})
			}
			c.printf("\n")
			c.table(table.Row{"proxy", "listens on", "connects from", "version"}, rows...)
		}
	})
}

func newShardLocateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "locate KEY", Short: "Say which shard a key belongs on", Args: cobra.ExactArgs(1)}
	db := cmd.Flags().Int("db", 0, "the key's database")
	return operatorCommand(cmd, func(c *console, args []string) error {
		l, err := call[reshard.Location](c, "shard.locate", reshard.Key{Key: []byte(args[0]), DB: *db})
		if err != nil {
			return err
		}
		return c.show(l, func() {
			c.printf("%s %s\n", keyspace.Text(l.Shard), l.Addr)
			if l.Hash != "" {
				c.printf("It is routed with its hash, %s.\n", l.Hash)
			}
			if l.From != "" {
				c.printf("It may still be on shard %s, from which keys are moving.\n", keyspace.Text(l.From))
			}
		})
	})
}

func newShardAddCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "add NAME=ADDR", Short: "Add an empty server, and move its share of keys to it", Args: cobra.ExactArgs(1)}
	flags := addJobFlags(cmd)
	pins := addPinFlag(cmd)
	weight := cmd.Flags().Int("weight", 0, "the shard's share, relative to the others (default 1)")
	bound := cmd.Flags().Int64("bound", 0, "under range routing, the `number` at which the shard's range starts")
	return operatorCommand(cmd, func(c *console, args []string) error {
		backend, err := config.ParseBackend(args[0])
		if err != nil {
			return usagef("%w", err)
		}
		q := reshard.Request{Name: backend.Name, Addr: backend.Addr, Weight: *weight, Pins: *pins}
		if cmd.Flags().Changed("bound") {
			q.Bound = []int64{*bound}
		}
		return changeShards(c, "shard.add", q, flags, "Shard %s has joined the pool.")
	})
}

func newShardRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove NAME", Short: "Move a shard's keys to the others, and drop it", Args: cobra.ExactArgs(1)}
	flags, pins := addJobFlags(cmd), addPinFlag(cmd)
	return operatorCommand(cmd, func(c *console, args []string) error {
		return changeShards(c, "shard.remove", reshard.Request{Name: args[0], Pins: *pins}, flags,
			"Shard %s has left the pool, and its server can be stopped.")
	})
}

func newShardReplaceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "replace NAME ADDR", Short: "Give a shard a new server, by replication", Args: cobra.ExactArgs(2)}
	flags := addJobFlags(cmd)
	_ = cmd.Flags().MarkHidden("rate")
	return operatorCommand(cmd, func(c *console, args []string) error {
		if flags.rate != 0 {
			return usagef("--rate does not apply: Redis's own replication copies the data")
		}
		return changeShards(c, "shard.replace", reshard.Request{Name: args[0], Addr: args[1]}, flags,
			"Shard %s is on its new server, and the old one can be stopped.")
	})
}

func addPinFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArray("pin", nil,
		"move the keys under this tagged `prefix` as one, for scripts that do not declare all their keys (repeatable)")
}

// changeShards runs a verb and follows its job. done is the last word, given the shard's name.
func changeShards(c *console, verb string, q reshard.Request, flags *jobFlags, done string) error {
	checking, scan := scanning(c)
	q.Scan, q.Rate, q.DryRun = scan, flags.rate, flags.dryRun
	r, err := call[reshard.Response](checking, verb, q)
	if err != nil {
		return err
	}
	result := struct {
		reshard.Response
		Status *job.Status `json:"status,omitempty"`
	}{Response: r}
	if r.Job != 0 && !flags.detach {
		s, err := followJob(c, r.Job)
		if err != nil {
			return err
		}
		result.Status = &s
	}
	return c.show(result, func() {
		if r.Survey != nil {
			c.printf("%s of %s keys would move.\n", humanize.Comma(r.Survey.Moving), humanize.Comma(r.Survey.Keys))
		}
		for _, line := range r.Notes {
			c.printf("%s\n", line)
		}
		if result.Status != nil {
			if counts := progressText(*result.Status); counts != "" {
				c.printf("Job %d is done: %s.\n", r.Job, counts)
			}
			c.printf(done+"\n", keyspace.Text(q.Name))
		} else if r.Job != 0 {
			c.printf("Job %d is running. Follow it with `hashfold job wait %[1]d`.\n", r.Job)
		}
	})
}
