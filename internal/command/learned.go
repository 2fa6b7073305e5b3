package command

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Learned holds the commands that backends have and the table lacks: those of
// modules and of newer servers. The zero value is empty and ready. It is safe for
// concurrent use.
type Learned struct {
	index atomic.Pointer[index]

	mu    sync.Mutex // held while a new index is built
	specs map[string]*Spec
}

// Lookup returns the learned command of that name, in any case, or nil. It takes
// no lock and allocates nothing.
func (l *Learned) Lookup(name []byte) *Spec {
	if x := l.index.Load(); x != nil {
		return x.find(name)
	}
	return nil
}

// Load adds the commands that a backend lists to those already learned.
func (l *Learned) Load(ctx context.Context, backend *redis.Client) error {
	entries, err := backend.Do(ctx, "COMMAND").Slice()
	if err != nil {
		return fmt.Errorf("listing the backend's commands: %w", err)
	}
	l.add(parseInfos(entries))
	return nil
}

func (l *Learned) add(infos []info) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.specs == nil {
		l.specs = map[string]*Spec{}
	}
	for _, in := range infos {
		if Lookup([]byte(in.name)) == nil && !strings.Contains(in.name, "|") {
			l.specs[in.name] = learn(in)
		}
	}
	l.index.Store(newIndex(slices.Collect(maps.Values(l.specs))))
}

// serverFlags maps the flags in COMMAND's reply to ours.
var serverFlags = map[string]Flags{
	"write":    Write,
	"readonly": ReadOnly,
	"denyoom":  DenyOOM,
	"blocking": Blocking,
	"no_multi": NoMulti,
}

// learn serves a command only as far as the backend's description makes it safe.
func learn(in info) *Spec {
	s := &Spec{Name: in.name, ID: learnedID(in.name), Arity: in.arity, Kind: Refused, Type: Unknown}
	for _, f := range in.flags {
		s.Flags |= serverFlags[f]
	}
	if !s.Flags.Has(ReadOnly) || s.Flags.Has(Write) {
		s.Flags = s.Flags&^ReadOnly | Mutates
	}
	rules, known := in.keyRules()
	switch {
	case in.has("admin"):
		s.Reason = "the backend marks it as administrative, so send it to a backend"
	case in.has("blocking"):
		s.Reason = "it may block in a way that hashfold does not know"
	case in.has("pubsub"):
		s.Reason = "it uses pub/sub in a way that hashfold does not know"
	case !known:
		s.Reason = "the backend does not say where its keys are"
	case len(rules) > 0:
		s.Kind = Keyed
		s.setKeys(rules)
	case s.Flags.Has(ReadOnly):
		s.Kind = AnyShard
		s.Flags |= Partial
	default:
		s.Reason = "it names no key, and the backend does not mark it as read-only"
	}
	if len(in.subs) > 0 {
		subs := make([]*Spec, len(in.subs))
		for i, sub := range in.subs {
			subs[i] = learn(sub)
		}
		s.subs = newIndex(subs)
	}
	return s
}
