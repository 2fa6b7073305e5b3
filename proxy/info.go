package proxy

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/internal/keyspace"
	"github.com/hashfold/hashfold/internal/resp"
)

func init() { plan(map[string]planner{"info": planInfo}) }

// reservedScript counts the keys named in ARGV in the first database, whichever is selected.
const reservedScript = `if ARGV[1] ~= '0' then redis.call('SELECT', 0) end
local n = 0
for i = 2, #ARGV do
  if redis.pcall('EXISTS', ARGV[i]) == 1 then n = n + 1 end
end
return n`

// planInfo reports totals over the shards that answer, and otherwise the first one's values.
func planInfo(b *batch, r *request) {
	own := b.session.ownInfo()
	reserved := standIn(r, append([]string{"EVAL", reservedScript, "0", strconv.Itoa(r.db)}, keyspace.Lasting...)...)
	always := b.anyShard() // so that there is a reply, however their health changes meanwhile
	for shard := range b.epoch.NumShards() {
		if b.epoch.Healthy(shard) || shard == always {
			b.add(r, shard, &r.Command)
			b.add(r, shard, reserved)
		}
	}
	r.merge = func(b *batch, r *request, parts []part) []byte {
		var all report
		up, hidden := 0, int64(0)
		for pair := range slices.Chunk(parts, 2) {
			if !resp.IsError(pair[0].reply) {
				all.add(string(resp.Text(pair[0].reply)))
				up, hidden = up+1, hidden+resp.Int(pair[1].reply)
			}
		}
		if up == 0 {
			return parts[0].reply
		}
		all.hide(b.session.server.pool.DB(), hidden)
		text := all.format(own)
		if wantsOwnSection(r.Args[1:]) {
			text = strings.TrimPrefix(text+"\r\n", "\r\n") + b.ownSection(up)
		}
		return b.session.protocol.Verbatim(nil, text)
	}
}

// ownInfo returns the fields in which the proxy speaks for itself.
func (s *session) ownInfo() map[string]string {
	st := s.server.stats
	_, port, _ := net.SplitHostPort(s.conn.LocalAddr().String())
	return map[string]string{
		"redis_mode": "standalone", "server_mode": "standalone", "cluster_enabled": "0", "tcp_port": cmp.Or(port, "0"),
		"role": "master", "connected_slaves": "0",
		"connected_clients":          fmt.Sprint(st.Clients.Load()),
		"maxclients":                 strconv.Itoa(s.settings.Limits.MaxClients),
		"total_connections_received": fmt.Sprint(st.Accepted.Load()), "rejected_connections": fmt.Sprint(st.Rejected.Load()),
	}
}

func wantsOwnSection(sections [][]byte) bool {
	return len(sections) == 0 || slices.ContainsFunc(sections, func(name []byte) bool {
		return resp.Is(name, "hashfold") || resp.Is(name, "all") || resp.Is(name, "everything") || resp.Is(name, "default")
	})
}

func (b *batch) ownSection(up int) string {
	server, record := b.session.server, b.epoch.Record()
	totals, moving := server.stats.Totals(), 0
	if b.epoch.Moving() {
		moving = 1
	}
	text := fmt.Sprintf("# Hashfold\r\nhashfold_version:%s\r\nhashfold_uptime_in_seconds:%.0f\r\nhashfold_record_version:%d\r\n"+
		"hashfold_shards:%d\r\nhashfold_shards_up:%d\r\nhashfold_moving:%d\r\nhashfold_commands:%d\r\nhashfold_errors:%d\r\nhashfold_rules:%d\r\n",
		server.options.Version, server.now().Seconds(), record.Version, len(record.Shards), up, moving, totals.Commands, totals.Failures, len(record.Rules))
	for i, rule := range record.Rules {
		text += fmt.Sprintf("hashfold_rule%d:phase=%s,db=%d,template=%s\r\n", i, rule.Phase, rule.DB, keyspace.Text(rule.Template))
	}
	return text
}

// report is INFO's text, in order.
type report struct {
	sections []*section
}

type section struct {
	title  string
	names  []string
	values map[string]string
}

// Clients that are told of replicas connect to them, and would read one shard for the whole.
var replicaField = regexp.MustCompile(`^slave\d+$`)

func (r *report) add(text string) {
	var at *section
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		if strings.HasPrefix(line, "#") {
			at = r.section(line)
		}
		if name, value, ok := strings.Cut(line, ":"); ok && at != nil && !replicaField.MatchString(name) {
			if old, seen := at.values[name]; seen {
				at.values[name] = combine(at.title, name, old, value)
			} else {
				at.names, at.values[name] = append(at.names, name), value
			}
		}
	}
}

func (r *report) section(title string) *section {
	if i := slices.IndexFunc(r.sections, func(s *section) bool { return s.title == title }); i >= 0 {
		return r.sections[i]
	}
	r.sections = append(r.sections, &section{title: title, values: map[string]string{}})
	return r.sections[len(r.sections)-1]
}

// combine adds two shards' values of a field if it is an amount, and otherwise keeps the first.
func combine(title, name, a, b string) string {
	if strings.Contains(a, "=") && (title == "# Keyspace" || title == "# Commandstats" || title == "# Errorstats") {
		left, right := strings.Split(a, ","), strings.Split(b, ",")
		for i := range min(len(left), len(right)) {
			name, x, _ := strings.Cut(left[i], "=")
			_, y, _ := strings.Cut(right[i], "=")
			left[i] = name + "=" + combine("# Stats", name, x, y)
		}
		return strings.Join(left, ",")
	}
	x, errX := strconv.ParseFloat(a, 64)
	y, errY := strconv.ParseFloat(b, 64)
	contains := func(part string) bool { return strings.Contains(name, part) }
	switch {
	case errX != nil || errY != nil:
		return a
	case name == "loading" || strings.HasSuffix(name, "_in_progress"):
		x = max(x, y)
	case name == "blocked_clients":
		x += y
	case name != "rdb_changes_since_last_save" && !slices.Contains([]string{"# Memory", "# Stats", "# CPU"}, title),
		slices.ContainsFunc([]string{"ratio", "_perc", "avg_", "_per_call", "latest_", "pubsub", "total_system", "_running", "_active"}, contains):
		return a
	default:
		x += y
	}
	_, decimals, _ := strings.Cut(a, ".")
	return strconv.FormatFloat(x, 'f', len(decimals), 64)
}

// hide takes the reserved keys out of the count, and numbers databases as clients do.
func (r *report) hide(db int, reserved int64) {
	i := slices.IndexFunc(r.sections, func(s *section) bool { return s.title == "# Keyspace" })
	if i < 0 {
		return
	}
	s := r.sections[i]
	count, rest, _ := strings.Cut(strings.TrimPrefix(s.values["db"+strconv.Itoa(db)], "keys="), ",")
	s.names = slices.DeleteFunc(s.names, func(name string) bool { return db != 0 || name == "db0" })
	if n, _ := strconv.ParseInt(count, 10, 64); n > reserved {
		s.names, s.values["db0"] = slices.Insert(s.names, 0, "db0"), fmt.Sprintf("keys=%d,%s", n-reserved, rest)
	}
}

func (r *report) format(own map[string]string) string {
	var texts []string
	for _, s := range r.sections {
		var b strings.Builder
		b.WriteString(s.title + "\r\n")
		for _, name := range s.names {
			value, ok := own[name]
			if !ok {
				value = s.values[name]
			}
			if base, human := strings.CutSuffix(name, "_human"); human {
				if n, err := strconv.ParseUint(s.values[base], 10, 64); err == nil {
					value = strings.NewReplacer(" ", "", "iB", "").Replace(humanize.IBytes(n))
				}
			}
			b.WriteString(name + ":" + value + "\r\n")
		}
		texts = append(texts, b.String())
	}
	return strings.Join(texts, "\r\n")
}
