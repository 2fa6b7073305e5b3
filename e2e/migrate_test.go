package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

func TestMigrateLifecycle(t *testing.T) {
	redistest.EachVersion(t, func(t *testing.T, v redistest.Version) {
		t.Parallel()
		p := migrateStart(t, 3, redistest.WithVersion(v))
		users, app := migrateUsers(1000), redistest.Dial(t, p.Addr)
		p.load(users)
		app.Do("RPUSH", "user:1:posts", "p")
		migrateSays(t, p.MustRun("migrate", "discover"), migrateRule, "email", "1 list", "Next: hashfold migrate plan")
		traffic := p.traffic(false)
		migrateSays(t, p.step("plan"), "would fold", "1 that are not strings", "would move", "AT THE PEAK", "Next: hashfold migrate start")

		p.step("start", "--dry-run")
		migrateSays(t, p.MustRun("migrate", "status"), "No rule")
		migrateSays(t, p.step("start"), "synced", "Next: hashfold migrate verify")
		for range 3 {
			migrateSays(t, p.step("verify"), "\n0 differences")
		}
		migrateSays(t, p.step("cutover", "--yes"), "Next: hashfold migrate finish")

		// Old code and new code, side by side.
		app.Expect(":5\r\n", "HINCRBY", "user:2000", "visits", "5")
		app.Expect(":6\r\n", "INCR", "user:2000:visits")
		app.Expect("*2\r\n"+redistest.Bulk("visits")+redistest.Bulk("6"), "HGETALL", "user:2000")
		users["user:2000:visits"] = "6"
		migrateSays(t, p.step("verify"), "\n0 differences")

		p.step("finish", "--yes")
		if n := p.stored("user:*:name", "string"); n != 0 {
			t.Errorf("%d strings are left", n)
		}
		migrateReads(t, p.Client(), users)
		migrateSays(t, p.step("status"), "finished", "before", "Last legacy use", "hashfold migrate retire")
		if s := p.status(); s.Differences != 0 || s.Commands == 0 || s.LastUse.IsZero() {
			t.Errorf("status: %+v", s)
		}

		migrateSays(t, p.step("rollback"), "rolled back")
		if n := p.stored("user:*", "hash"); n != 0 {
			t.Errorf("%d hashes are left", n)
		}
		migrateReads(t, p.Client(), users)

		for _, verb := range []string{"start", "verify", "cutover", "finish"} {
			p.step(verb, "--yes")
		}
		traffic.halt()
		migrateSays(t, p.step("retire", "--yes"), "retired")
		app.Expect(redistest.Bulk("name7"), "HGET", "user:7", "name")
		app.Expect("$-1\r\n", "GET", "user:7:name")
		app.Expect(":1\r\n", "LLEN", "user:1:posts")
	})
}

func TestMigrateGates(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 2)
	app := redistest.Dial(t, p.Addr)
	p.load(migrateUsers(20))
	command := func(verb string, flags ...string) []string {
		return append([]string{"migrate", verb, migrateRule}, flags...)
	}

	for _, args := range [][]string{
		{"migrate", "start", "user:<id>"}, {"migrate", "start"}, {"migrate", "start", migrateRule + "\r"}, {"sweep", "h"},
		command("start", "--buckets", "-1"), command("start", "--rate", "-1"), command("start", "--fields", ""), command("rollback", "--to-file", ""),
	} {
		if _, stderr, code := p.Run(args...); code != 2 {
			t.Errorf("%q: exit status %d: %s", args, code, stderr)
		}
	}
	p.refused(command("verify"), "no rule")
	migrateSays(t, p.step("start", "--dry-run", "--except", "name, email"), "has 21 keys")
	migrateSays(t, p.MustRun("migrate", "start", "usr:<id>:<field>"), "No key matches")
	app.Do("SET", "user:3", "in the way")
	migrateSays(t, p.step("plan"), "start would refuse", "user:3")
	p.refused(command("start", "--yes"), "user:3", "--adopt")
	app.Do("DEL", "user:3")

	outsider := redistest.Dial(t, p.servers[0].Addr)
	outsider.Do("GET", "user:1:name")
	p.refused(command("start"), outsider.Socket.LocalAddr().String(), "--yes")
	outsider.Do("PING")

	p.step("start")
	p.refused(command("cutover"), "hashfold migrate verify")
	p.refused(command("finish", "--yes"), "hashfold migrate verify")
	p.step("verify")
	app.Expect(":0\r\n", "DEL", "user:1")
	p.refused(command("cutover", "--yes"), "hashes' names")
	p.step("cutover", "--ignore-name-uses")
	p.refused(command("retire", "--yes"), "hashfold migrate finish")
	p.refused(command("finish"), "--yes")
	p.step("finish", "--yes")
	p.refused(command("retire"), "final", "--yes")
	p.step("retire", "--yes")
	p.refused(command("rollback"), "retired")
}

func TestMigrateWatch(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 2)
	done := make(chan struct{})
	defer close(done)
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
				p.Client().Del(t.Context(), "user:1")
			}
		}
	}()
	redistest.Eventually(t, "a watch that sees the DEL", func() bool {
		refused := migrateJSON[migration.Plan](p, "migrate", "plan", migrateRule, "--watch", "200ms").Traffic.Refused
		return len(refused) == 1 && refused[0].Command == "DEL" && refused[0].Example == "user:1"
	})
}

func TestMigratePlanIsPacedAndCanBeFollowed(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 1)
	p.load(migrateUsers(1000))
	client, err := operator.NewClient(operator.Login{Addr: p.Addr})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	scan, rule := job.Scan{Token: "t"}, dualwrite.Rule{Template: migrateRule}
	go func() {
		_, _ = operator.Call[migration.Plan](t.Context(), client, migration.VerbPlan, migration.PlanRequest{Scan: scan, Rule: rule, Rate: 10})
	}()
	redistest.Eventually(t, "a plan that has stopped part of the way", func() bool {
		s, _ := operator.Call[job.Status](t.Context(), client, job.VerbScan, scan)
		return s.Seen > 0 && s.Seen < 2000 && s.Total > 3000
	})
}

// migratePipe loads a file into a new server with redis-cli.
func migratePipe(t *testing.T, path string) *redistest.Server {
	t.Helper()
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("%s: %v, %v", path, info, err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	s := redistest.Start(t)
	cli := exec.CommandContext(t.Context(), redistest.Tool(t, "redis-cli"), "-u", "redis://"+s.Addr, "--pipe")
	cli.Stdin = file
	if out, err := cli.CombinedOutput(); err != nil {
		t.Fatalf("redis-cli: %v\n%s", err, out)
	}
	return s
}

func TestMigrateVerifyAndRepairUnderTraffic(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 2)
	users := migrateUsers(300)
	p.load(users)
	p.traffic(false)
	p.step("start")
	p.behind("HSET", "user:1", "name", "\xffwrong\r\n")
	p.behind("HDEL", "user:2", "name")
	p.behind("DEL", "user:3:name")

	found := []string{"user:1:name", "user:2:name", "user:3:name", "3 differences", "--repair"}
	saved := filepath.Join(t.TempDir(), "saved")
	p.refused([]string{"migrate", "verify", migrateRule}, found...)
	p.refused([]string{"migrate", "verify", migrateRule, "--repair", "--dry-run", "--save-to", saved}, found...)
	p.refused([]string{"migrate", "verify", migrateRule, "--repair", "--save-to", filepath.Join(saved, "no", "folder")}, "cannot be saved")
	migrateReads(t, p.Client(), users)
	if s := p.status(); s.Differences == 0 || s.Verified.Differences != 3 {
		t.Errorf("status: %+v", s)
	}

	migrateSays(t, p.step("verify", "--repair", "--save-to", saved), "1 values overruled", "2 missing copies", "\n0 differences")
	redistest.Dial(t, migratePipe(t, saved).Addr).Expect(redistest.Bulk("\xffwrong\r\n"), "HGET", "user:1", "name")
	p.step("cutover", "--yes")
	migrateReads(t, p.Client(), users)
}

func TestMigrateAdopt(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 3)
	app := redistest.Dial(t, p.Addr)
	users := migrateUsers(10)
	p.load(users)
	app.Do("HSET", "user:1", "name", "Hash", "own", "o")
	p.refused([]string{"migrate", "start", migrateRule, "--adopt"}, "user:1:name", "name1", "Hash", "--prefer")

	saved := filepath.Join(t.TempDir(), "saved")
	migrateSays(t, p.step("start", "--adopt", "--prefer", "hash", "--save-to", saved), saved, "synced")
	migrateReads(t, migratePipe(t, saved).Client(), map[string]string{"user:1:name": "name1"})
	app.Expect(":0\r\n", "HSET", "user:2", "city", "Porto") // open at once
	users["user:1:name"], users["user:1:own"], users["user:2:city"] = "Hash", "o", "Porto"
	migrateReads(t, p.Client(), users)

	for _, verb := range []string{"verify", "cutover", "finish", "rollback"} {
		p.step(verb, "--yes")
	}
	migrateReads(t, p.Client(), users)
	app.Expect(":4\r\n", "HLEN", "user:1")
}

func TestMigrateBucketsAndFile(t *testing.T) {
	t.Parallel()
	const rule = "session:<field>"
	p := migrateStart(t, 2)
	sessions := map[string]string{"session:\xff\r\n": "\x00\r\n$1\r\n", "session:empty": ""}
	for i := range 2000 {
		sessions[fmt.Sprintf("session:%08x", i*7919)] = fmt.Sprint(i)
	}
	p.load(sessions)
	migrateSays(t, p.MustRun("migrate", "plan", rule), "--buckets 16")
	p.MustRun("migrate", "start", rule, "--buckets", "16", "--no-dual-write", "--detach")
	p.MustRun("job", "wait")
	if hashes, strings := p.stored("session::*", "hash"), p.stored("session:*", "string"); hashes != 16 || strings != 0 {
		t.Fatalf("%d hashes and %d strings", hashes, strings)
	}
	migrateReads(t, p.Client(), sessions)

	path := filepath.Join(t.TempDir(), "sessions.resp")
	out := p.MustRun("migrate", "rollback", rule, "--to-file", path)
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	// The shards' tables are shrinking, so SCAN may repeat a hash. The count is of what was written.
	migrateSays(t, out, "Wrote "+humanize.Comma(int64(bytes.Count(file, []byte(redistest.Bulk("SET")))))+" strings")
	migrateReads(t, migratePipe(t, path).Client(), sessions)
	p.refused([]string{"migrate", "rollback", rule, "--to-file", path}, "exists")
	migrateSays(t, p.MustRun("migrate", "status"), "synced")
}

func TestMigrateAtBoot(t *testing.T) {
	t.Parallel()
	servers := redistest.StartN(t, 2)
	p := &migratePool{redistest.StartProxy(t, append(redistest.BackendArgs(servers...), "--migrate", migrateRule)...), t, servers}
	app := redistest.Dial(t, p.Addr)
	app.Do("SET", "user:1:name", "Ann")
	app.Expect(redistest.Bulk("Ann"), "HGET", "user:1", "name")
	p.step("rollback")
	p.Restart()
	if s := p.status(); s.Ending != migration.RolledBack {
		t.Errorf("after a restart: %+v", s)
	}
}

func TestMigrateSweep(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 2)
	var fields []any
	for i := range 3000 {
		fields = append(fields, i, []string{`{"exp":1000000000}`, `{"exp":"2999-01-01T00:00:00Z"}`, "junk"}[i%3])
	}
	if err := p.Client().HSet(t.Context(), "sessions", fields...).Err(); err != nil {
		t.Fatal(err)
	}
	migrateSays(t, p.MustRun("sweep", "sessions", "--expired-by", "exp"), "1,000", "3,000", "Dry run")
	type report struct{ Found, Deleted, Unjudged, Cursor, Left int }
	got := migrateJSON[report](p, "sweep", "sessions", "--expired-by", "exp", "--execute")
	if got != (report{Found: 1000, Deleted: 1000, Unjudged: 1000, Left: 2000}) {
		t.Errorf("%+v", got)
	}
	p.refused([]string{"sweep", "nothing", "--expired-by", "exp"}, "no key")
}

// interrupt kills the proxy during a step's checks or its change, and again
// during its job if that had not begun. It reports whether a job was cut short.
func (p *migratePool) interrupt(args []string, random *rand.Rand) bool {
	unfinished := func() *job.Status {
		if rules := migrateJSON[migration.Status](p, "migrate", "status").Rules; len(rules) > 0 {
			return rules[0].Job
		}
		return nil
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		p.Run(args...)
	}()
	time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
	p.Restart()
	<-ended
	if delay := time.Duration(random.IntN(1500)) * time.Millisecond; unfinished() == nil {
		p.MustRun(args...)
		time.Sleep(delay)
		p.Restart()
	}
	j := unfinished()
	if j != nil {
		p.Run("job", "resume", strconv.Itoa(j.ID), "--rate", "0") // it may have ended since
	}
	return j != nil
}

// Each step is cut short by killing the proxy, and then run again.
func TestMigrateSurvivesKills(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			p := migrateStart(t, 3)
			users := migrateUsers(2000)
			p.load(users)
			traffic, random := p.traffic(true), rand.New(rand.NewPCG(seed, 7))
			inMidJob := 0
			take := func(verb string, want dualwrite.Phase, flags ...string) {
				args := append([]string{"migrate", verb, migrateRule, "--yes"}, flags...)
				if p.interrupt(append(args, "--rate", "3000", "--detach"), random) {
					inMidJob++
				}
				p.MustRun(args...)
				if s := p.status(); s.Phase != want || s.Job != nil {
					t.Fatalf("after %s: %+v", verb, s)
				}
				if verb != "retire" {
					migrateReads(t, p.Client(), users)
				}
			}
			take("start", dualwrite.Synced, []string{"--db=0", "--no-dual-write"}[seed])
			take("verify", dualwrite.Synced)
			take("cutover", dualwrite.Cutover)
			take("finish", dualwrite.Finished)
			if seed == 0 {
				take("rollback", "")
				traffic.halt()
			} else {
				traffic.halt()
				take("retire", "")
				redistest.Dial(t, p.Addr).Expect(redistest.Bulk("name1999"), "HGET", "user:1999", "name")
			}
			if hashes := p.stored("user:*", "hash"); hashes != []int{0, 2001}[seed] || inMidJob == 0 {
				t.Errorf("%d hashes at the end, and %d kills in mid-job", hashes, inMidJob)
			}
		})
	}
}

func TestMigrateFrozenProxyGivesNoOldRefusal(t *testing.T) {
	t.Parallel()
	p := migrateStart(t, 1)
	p.step("start")
	p.step("verify")
	frozen := redistest.StartProxy(t, redistest.BackendArgs(p.servers...)...)
	var apps []*redistest.Conn
	for range 8 {
		app := redistest.Dial(t, frozen.Addr)
		app.Expect("$-1\r\n", "GET", "user:1:name")
		apps = append(apps, app)
	}
	frozen.Freeze()
	p.step("cutover")
	for i, app := range apps {
		app.Send("HSET", "user:1", strconv.Itoa(i), "v")
	}
	frozen.Thaw()
	for _, app := range apps {
		if reply := app.Read(); reply != ":1\r\n" {
			t.Errorf("HSET after cutover: %q", reply)
		}
	}
}
