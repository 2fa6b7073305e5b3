package fault

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/hashfold/hashfold/internal/redistest"
)

// value is what one plain Redis would hold under a key. A missing key has no text.
type value struct {
	text    string
	expires bool
}

// An effect is what a command does to one key, and what it replies.
type effect func(value) (value, string)

type span struct{ start, end time.Duration }

// never is the end of an operation whose reply was lost. It may take effect at
// any later time, or after the last read, which is as good as not at all.
const never = time.Duration(math.MaxInt64)

// operation is one command's share of one key's history.
type operation struct {
	span
	text   string
	effect effect
	// reply is what the client saw. If it is empty, any will do.
	reply string
	// optional says that it may have had no effect, though it has ended.
	optional bool
	// evictable says that the key may have vanished just before.
	evictable bool
	// A client's operations must take effect by turn, though a pipeline's overlap
	// in time. Turn 0 is exempt.
	client, turn int
}

type state struct {
	value
	turns [identities]int32
}

var model = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{state{}} },
	Step: func(before, input, _ any) []any { return input.(*operation).step(before.(state)) },
}).ToModel()

// step returns the states that op can lead to.
func (op *operation) step(s state) (next []any) {
	if op.turn > 0 {
		if int32(op.turn) < s.turns[op.client] {
			return nil
		}
		s.turns[op.client] = int32(op.turn)
	}
	starts := []value{s.value}
	if op.evictable {
		starts = append(starts, value{})
	}
	for _, start := range starts {
		if after, reply := op.effect(start); op.reply == "" || op.reply == reply {
			next = append(next, state{after, s.turns})
		}
	}
	if op.optional {
		next = append(next, s)
	}
	return next
}

// check looks for an order of one key's operations that explains every reply.
// If there is none, it describes the operations around the first that fits nowhere.
func check(history []*operation, evictions []span) error {
	history = slices.Clone(history)
	for _, during := range evictions {
		for _, op := range history {
			op.evictable = op.evictable || op.start <= during.end && during.start <= op.end && op.end != never
		}
	}
	for _, during := range evictions {
		history = append(history, &operation{span: during, text: "(eviction)", effect: del, optional: true})
	}
	slices.SortStableFunc(history, func(a, b *operation) int { return cmp.Compare(a.start, b.start) })
	ops := make([]porcupine.Operation, len(history))
	for i, op := range history {
		ops[i] = porcupine.Operation{Input: op, Call: int64(op.start), Return: int64(op.end)}
	}
	if porcupine.CheckOperationsTimeout(model, ops, redistest.Timeout) == porcupine.Ok {
		return nil
	}
	result, info := porcupine.CheckOperationsVerbose(model, ops, 3*redistest.Timeout)
	if result == porcupine.Ok {
		return nil
	}
	var fitted []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(fitted) {
			fitted = order
		}
	}
	misfit := -1
	for i, op := range history {
		if !slices.Contains(fitted, i) && (misfit < 0 || op.end < history[misfit].end) {
			misfit = i
		}
	}
	var lines strings.Builder
	for i, op := range history {
		if mark := map[bool]string{true: "->", false: "  "}[i == misfit]; i <= misfit+5 && (i >= misfit-15 || op.end == never) {
			fmt.Fprintf(&lines, "\n%s %s", mark, op)
		}
	}
	if result == porcupine.Unknown {
		return fmt.Errorf("no order was found in time:%s", &lines)
	}
	return fmt.Errorf("no order explains the replies:%s", &lines)
}

func (op *operation) String() string {
	end := fmt.Sprintf("%8.4f", op.end.Seconds())
	if op.end == never {
		end = " unknown"
	}
	return fmt.Sprintf("%8.4f %s client %d: %s: %q", op.start.Seconds(), end, op.client, op.text, op.reply)
}

func (w *world) checkHistories() {
	failures := 0
	for _, k := range slices.SortedFunc(maps.Keys(w.histories), func(a, b key) int { return cmp.Compare(a.name(), b.name()) }) {
		if err := check(w.histories[k], w.evictions); err != nil {
			w.t.Errorf("%s: %v", k.name(), err)
			if failures++; failures == 3 {
				return
			}
		}
		w.outcomes.add("checked", len(w.histories[k]))
	}
}
