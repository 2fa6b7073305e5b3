package admin

import (
	"slices"
	"time"
)

// Status is all that the page shows, and what /status.json returns.
type Status struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Time    time.Time `json:"time"`
	// NotReady is the reason, if the proxy is not ready.
	NotReady string `json:"not_ready,omitempty"`
	Clients  int64  `json:"clients"`
	Pool     Pool   `json:"pool"`
	// Traffic is oldest first. ShardRates are commands a second, by shard name.
	Traffic    []Traffic          `json:"traffic"`
	ShardRates map[string]float64 `json:"shard_rates"`
	KeysHidden bool               `json:"keys_hidden"`
	HotKeys    []Key              `json:"hot_keys"`
	BigKeys    []Key              `json:"big_keys"`
}

func (s *Server) status(withKeys bool) Status {
	status := Status{
		Version: s.Version, Started: s.started, Time: time.Now(),
		Clients: s.Stats.Clients.Load(), Pool: s.pool.get(), KeysHidden: !withKeys,
	}
	if err := s.Ready(); err != nil {
		status.NotReady = err.Error()
	}
	status.Traffic, status.ShardRates = s.history.rates()
	if withKeys {
		status.HotKeys, status.BigKeys = s.history.topKeys()
	}
	// A job's notes can quote values, and its title and reason can name keys.
	status.Pool.Jobs = slices.Clone(status.Pool.Jobs)
	for i := range status.Pool.Jobs {
		j := &status.Pool.Jobs[i]
		j.Notes = nil
		if !withKeys {
			j.Title, j.Reason = j.Kind, ""
		}
	}
	return status
}
