package admin

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/stats"
)

func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{s},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8})
}

// collector reads the counters at each scrape, so that the data path never touches Prometheus.
type collector struct{ *Server }

// Describe announces nothing, which leaves the collector free to vary its metrics.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out, pool := scrape{ch: ch}, c.pool.get()
	out.with("version", c.Version).gauge("build_info", "Always 1.", 1)
	out.gauge("ready", "1 if the proxy is ready for clients.", oneIf(c.Ready() == nil))
	out.gauge("record_version", "Version of the control record in force.", float64(pool.Version))
	out.gauge("moving", "1 while keys move between shards.", oneIf(pool.Moving))
	out.clients(c.Stats)
	out.commands(c.Stats)
	out.shards(pool, c.Stats.Shards())
	out.rules(pool)
	out.jobs(pool)
}

func (s scrape) clients(st *stats.Stats) {
	s.gauge("clients", "Open client connections.", float64(st.Clients.Load()))
	s.gauge("clients_blocked", "Clients in a blocking command.", float64(st.Blocked.Load()))
	s.gauge("clients_subscribed", "Clients with subscriptions.", float64(st.Subscribers.Load()))
	s.gauge("output_buffered_bytes", "Replies that wait to be sent.", float64(st.Buffered.Load()))
	s.counter("clients_accepted_total", "Clients let in.", float64(st.Accepted.Load()))
	s.counter("clients_rejected_total", "Clients turned away at max_clients.", float64(st.Rejected.Load()))
	s.counter("clients_dropped_total", "Clients cut off for passing a limit.", float64(st.Dropped.Load()))
	totals := st.Totals()
	s.counter("received_bytes_total", "Bytes read from clients.", float64(totals.BytesIn))
	s.counter("sent_bytes_total", "Bytes written to clients.", float64(totals.BytesOut))
}

func (s scrape) commands(st *stats.Stats) {
	for id, count := range st.Commands() {
		s := s.with("command", command.Name(id))
		s.counter("commands_total", "Commands served.", float64(count.Latency.Count()))
		s.counter("command_errors_total", "Commands answered with an error.", float64(count.Failures))
		s.histogram("command_duration_seconds", "Time that the batch holding a command took.", count)
	}
}

func (s scrape) shards(pool Pool, counts map[string]stats.ShardCount) {
	for _, shard := range pool.Shards {
		s := s.with("shard", shard.Name)
		s.gauge("shard_up", "1 if the shard answers.", oneIf(shard.Healthy))
		s.gauge("shard_share", "Part of the key space that the shard is to hold.", shard.Share)
		s.counter("shard_commands_total", "Commands sent to the shard.", float64(counts[shard.Name].Commands))
		s.counter("shard_errors_total", "Of those, the ones that failed.", float64(counts[shard.Name].Failures))
		if shard.Usage != nil {
			s.gauge("shard_keys", "Keys that the shard stores.", float64(shard.Usage.Keys))
			s.gauge("shard_memory_bytes", "Memory that the shard uses.", float64(shard.Usage.Memory))
		}
	}
}

func (s scrape) rules(pool Pool) {
	for _, rule := range pool.Rules {
		s := s.with("rule", rule.Template).with("db", strconv.Itoa(rule.DB))
		s.with("phase", rule.Phase).gauge("rule_phase", "1 for the phase that the rule is in.", 1)
		for event, n := range rule.Counts {
			s.with("event", event).counter("rule_events_total", "What this proxy has seen under the rule.", float64(n))
		}
	}
}

func (s scrape) jobs(pool Pool) {
	for _, j := range pool.Jobs {
		s := s.with("id", strconv.Itoa(j.ID)).with("kind", j.Kind)
		s.with("state", string(j.State)).gauge("job_state", "1 for the state that the job is in.", 1)
		s.gauge("job_seen_keys", "Keys that the job's current stage has looked at.", float64(j.Seen))
		s.gauge("job_expected_keys", "About how many keys that stage has to look at.", float64(j.Total))
	}
}

// scrape sends metrics that share some labels.
type scrape struct {
	ch            chan<- prometheus.Metric
	names, values []string
}

func (s scrape) with(name, value string) scrape {
	n := len(s.names)
	return scrape{s.ch, append(s.names[:n:n], name), append(s.values[:n:n], strings.ToValidUTF8(value, "\uFFFD"))}
}

func (s scrape) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("hashfold_"+name, help, s.names, nil)
}

func (s scrape) gauge(name, help string, value float64) {
	s.ch <- prometheus.MustNewConstMetric(s.desc(name, help), prometheus.GaugeValue, value, s.values...)
}

func (s scrape) counter(name, help string, value float64) {
	s.ch <- prometheus.MustNewConstMetric(s.desc(name, help), prometheus.CounterValue, value, s.values...)
}

func (s scrape) histogram(name, help string, count stats.CommandCount) {
	buckets, calls := map[float64]uint64{}, uint64(0)
	for i, bound := range stats.LatencyBounds {
		calls += count.Latency[i]
		buckets[bound.Seconds()] = calls
	}
	s.ch <- prometheus.MustNewConstHistogram(s.desc(name, help), count.Latency.Count(), count.Elapsed.Seconds(), buckets, s.values...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
