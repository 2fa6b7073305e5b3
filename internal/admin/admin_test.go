package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/job"
	"github.com/hashfold/hashfold/internal/stats"
)

func newServer(accounts ...config.Account) *Server {
	return New(Options{
		Stats: stats.New(),
		Describe: func(context.Context) Pool {
			return Pool{Jobs: []job.Status{{
				ID: 1, Kind: "sweep", Title: "sweep private:title", Reason: "private:reason",
				Result: job.Result{Notes: []string{"private:note"}},
			}}}
		},
		Ready:       func() error { return nil },
		Accounts:    func() []config.Account { return accounts },
		MayReadKeys: func(*http.Request) bool { return true },
		Host:        "proxy.test",
	})
}

func request(s *Server, method, url string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	if password, ok := r.URL.User.Password(); ok {
		r.SetBasicAuth(r.URL.User.Username(), password)
	}
	s.ServeHTTP(w, r)
	return w
}

func TestWhoMaySeeWhat(t *testing.T) {
	open := newServer()
	locked := newServer(config.Account{Name: "default", Password: "one"}, config.Account{Name: "reports", Password: "two"})
	for _, c := range []struct {
		server *Server
		url    string
		want   int
	}{
		{open, "http://127.0.0.1:1/", 200},
		{open, "http://[::1]:1/status.json", 200},
		{open, "http://LOCALHOST/page.js", 200},
		{open, "http://proxy.test:1/status.json", 200},
		{open, "http://other.test:1/status.json", 403},
		{open, "http://localhost.other.test/", 403},
		{open, "http://other.test/metrics", 200},
		{open, "http://localhost/nothing", 404},
		{locked, "http://localhost/", 401},
		{locked, "http://localhost/status.json", 401},
		{locked, "http://:@localhost/status.json", 401},
		{locked, "http://reports:one@localhost/status.json", 401},
		{locked, "http://reports:two@other.test/status.json", 200},
		{locked, "http://:one@localhost/status.json", 200},
		{locked, "http://localhost/metrics", 200},
		{locked, "http://localhost/healthz", 200},
		{locked, "http://localhost/readyz", 200},
	} {
		if got := request(c.server, "GET", c.url).Code; got != c.want {
			t.Errorf("%s: status %d, want %d", c.url, got, c.want)
		}
	}
	if got := request(open, "POST", "http://localhost/status.json").Code; got != http.StatusMethodNotAllowed {
		t.Errorf("POST: status %d", got)
	}
	open.Ready = func() error { return errors.New("draining") }
	if w := request(open, "GET", "http://localhost/readyz"); w.Code != 503 || !strings.Contains(w.Body.String(), "draining") {
		t.Errorf("not ready: %d %s", w.Code, w.Body)
	}
}

// traffic counts n GETs of a big key, and takes a reading that many seconds after the start.
func traffic(s *Server, second, n int) {
	b := s.Stats.Open(0, 700*time.Microsecond)
	for range n {
		b.Command(command.Lookup([]byte("get")).ID, false)
		b.Key(0, []byte("private:key\n"), 5000)
	}
	b.Shard(0, "a", n, 0)
	b.Close()
	s.history.record(s.Stats, s.started.Add(time.Duration(second)*time.Second))
}

func TestRatesAndKeysCoverRecentTraffic(t *testing.T) {
	s := newServer()
	traffic(s, 2, 200_000)
	var status Status
	if err := json.Unmarshal(request(s, "GET", "http://localhost/status.json").Body.Bytes(), &status); err != nil {
		t.Fatal(err)
	}
	if now := status.Traffic[0]; now.Commands != 100_000 || now.P50 != 0.00075 || status.ShardRates["a"] != 100_000 {
		t.Errorf("traffic %+v, shards %v", now, status.ShardRates)
	}
	if hot := status.HotKeys[0]; hot.Name != `"private:key\n"` || hot.Value < 90_000 || hot.Value > 110_000 || status.BigKeys[0].Value != 5000 {
		t.Errorf("hot %+v, big %+v", status.HotKeys, status.BigKeys)
	}
	for second := range trafficReadings + 10 {
		traffic(s, 3+second, 0)
	}
	if status := s.status(true); len(status.Traffic) != trafficReadings || len(status.HotKeys)+len(status.BigKeys) != 0 {
		t.Errorf("%d readings, with keys %v and %v", len(status.Traffic), status.HotKeys, status.BigKeys)
	}
}

func TestKeyNamesAreWithheld(t *testing.T) {
	s := newServer()
	traffic(s, 1, 10_000)
	s.MayReadKeys = func(*http.Request) bool { return false }
	for _, path := range []string{"status.json", "metrics"} {
		if body := request(s, "GET", "http://localhost/"+path).Body.String(); strings.Contains(body, "private") {
			t.Errorf("%s names a key:\n%s", path, body)
		}
	}
	s.MayReadKeys = func(*http.Request) bool { return true }
	body := request(s, "GET", "http://localhost/status.json").Body.String()
	if !strings.Contains(body, "private:key") || !strings.Contains(body, "private:title") || strings.Contains(body, "private:note") {
		t.Errorf("want keys and titles, and no notes:\n%s", body)
	}
}
