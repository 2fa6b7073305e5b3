package demo

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redisserver"
)

var rule = dualwrite.Rule{Template: "user:<id>:<field>"}

// tell takes the pool from empty to folded.
func (d *demo) tell(ctx context.Context) (r Result, err error) {
	r = Result{Proxy: d.proxy.Addr(), Admin: d.proxy.AdminAddr(), Keys: d.Users * len(fields)}
	for _, shard := range d.shards {
		r.Shards = append(r.Shards, shard.Addr)
	}
	d.say("Redis shards a, b and c are on %s.", strings.Join(r.Shards, ", "))
	d.say("hashfold is on %s. Watch it at http://%s/", r.Proxy, r.Admin)

	if r.MemoryEmpty, err = d.showStorage(ctx); err != nil {
		return r, err
	}

	d.say("\n1. An application writes %s users through hashfold, as %s strings.", count(d.Users), count(r.Keys))
	if err := d.legacy.fill(ctx); err != nil {
		return r, err
	}
	if r.MemoryBefore, err = d.showStorage(ctx); err != nil {
		return r, err
	}

	d.say("\n2. It goes on reading and writing them, and checks every reply, while they are folded.")
	group, groupCtx := errgroup.WithContext(ctx)
	migrated := make(chan struct{})
	group.Go(func() error { return d.legacy.run(groupCtx, migrated, true) })
	group.Go(func() error {
		defer close(migrated)
		return d.migrate(operator.WithConsent(groupCtx))
	})
	if err := group.Wait(); err != nil {
		return r, err
	}
	if err := d.legacy.checkAll(ctx); err != nil {
		return r, err
	}
	r.Checked = d.legacy.checked.Load()

	d.say("\n3. Each user is now one hash.")
	if r.MemoryAfter, err = d.showStorage(ctx); err != nil {
		return r, err
	}
	d.say("\n4. Old code and new code see each other's writes.")
	for _, command := range []string{"SET user:1:name Ada", "HGET user:1 name", "HSET user:1 city Turin", "GET user:1:city"} {
		if err := d.showCommand(ctx, command); err != nil {
			return r, err
		}
	}
	d.sumUp(ctx, r)
	return r, nil
}

func (d *demo) migrate(ctx context.Context) error {
	m, request := d.proxy.Migrator, migration.Request{Target: migration.TargetOf(rule)}
	d.say("   $ %s", migration.Command("plan", rule))
	plan, err := m.Plan(ctx, migration.PlanRequest{Rule: rule})
	if err != nil {
		return err
	}
	d.say("     %s keys would fold; memory would peak at %s and end at %s", count(plan.Fold), size(plan.Memory.Peak), size(plan.Memory.End))

	for _, s := range []struct {
		verb, effect string
		take         func() (migration.Step, error)
	}{
		{"start", "keys moved to their hash's shard and were copied into it; writes go to both", func() (migration.Step, error) {
			started, err := m.Start(ctx, migration.StartRequest{Rule: rule})
			return started.Step, err
		}},
		{"verify", "every string was compared with its field", func() (migration.Step, error) {
			return m.Verify(ctx, migration.VerifyRequest{Request: request})
		}},
		{"cutover", "no difference was found, so the hashes are open to new code", func() (migration.Step, error) {
			return m.Cutover(ctx, migration.CutoverRequest{Request: request})
		}},
		{"finish", "the strings were dropped", func() (migration.Step, error) { return m.Finish(ctx, request) }},
	} {
		d.say("   $ %s", migration.Command(s.verb, rule))
		began := time.Now()
		step, err := s.take()
		if err == nil && step.Job != 0 {
			err = d.await(ctx, step.Job)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.verb, err)
		}
		d.say("     %s (%.1f s)", s.effect, time.Since(began).Seconds())
	}
	return nil
}

// await waits for a job, and shows signs of life if the machine is slow.
func (d *demo) await(ctx context.Context, id int) error {
	for {
		patience, cancel := context.WithTimeout(ctx, 7*time.Second)
		_, _ = d.proxy.Jobs.Wait(patience, id) // Status tells the outcome
		cancel()
		switch status, err := d.proxy.Jobs.Status(ctx, id); {
		case err != nil, status.State == job.Done:
			return err
		case status.State.Ended():
			return fmt.Errorf("job %d ended as %s: %s", id, status.State, status.Reason)
		default:
			d.say("     %s: %s of about %s keys %s", status.Kind, count(status.Seen), count(status.Total), status.Reason)
		}
	}
}

func (d *demo) showCommand(ctx context.Context, command string) error {
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	reply, err := d.client.Do(ctx, args...).Result()
	if err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	d.say("   %-24s -> %v", command, reply)
	return nil
}

func (d *demo) sumUp(ctx context.Context, r Result) {
	d.say("\nThe shards' memory went from %s to %s: %s. They used %s when empty.",
		size(r.MemoryBefore), size(r.MemoryAfter), change(r.MemoryBefore, r.MemoryAfter), size(r.MemoryEmpty))
	d.say("All %s commands sent meanwhile got the right reply, and every key was read back.", count(r.Checked))
	flag := ""
	if r.Proxy != config.DefaultListen {
		flag = " --proxy " + r.Proxy
	}
	d.say("\nA few reads go on, for the status page at http://%s/. In another terminal, try:", r.Admin)
	d.say("   %s -p %s HGETALL user:1", redisCLI(ctx), redisserver.Port(r.Proxy))
	d.say("   %s migrate status%s", os.Args[0], flag)
	d.say("   %s migrate rollback '%s'%s", os.Args[0], rule.Template, flag)
	d.say("Ctrl-C stops everything and cleans up.")
}

// redisCLI returns the way to run redis-cli, which is beside the server if that had to be fetched.
func redisCLI(ctx context.Context) string {
	const name = "redis-cli"
	if _, err := exec.LookPath(name); err != nil {
		server, _ := redisserver.Find(ctx, redisserver.Default) // the shards were started from it
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(server), name)); err == nil {
			return path
		}
	}
	return name
}

func change(before, after int64) string {
	percent := 100*float64(after)/float64(before) - 100
	if percent > 0 { // with a handful of users
		return fmt.Sprintf("%.0f%% more", percent)
	}
	return fmt.Sprintf("%.0f%% less", -percent)
}

func count[N int | int64](n N) string { return humanize.Comma(int64(n)) }

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
