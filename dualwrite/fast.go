package dualwrite

import (
	"math"
	"strconv"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
)

// fastPaths serve the hot commands for less than the general path costs. One
// that returns false has written nothing.
var fastPaths [command.MaxID]func(*Writer, *Command) (Op, bool)

func init() {
	for name, path := range map[string]func(*Writer, *Command) (Op, bool){
		"get": (*Writer).get, "mget": (*Writer).getMany,
		"set": (*Writer).set, "mset": (*Writer).setMany, "setex": (*Writer).setExpiring, "psetex": (*Writer).setExpiring,
		"del": (*Writer).count, "unlink": (*Writer).count, "exists": (*Writer).count, "touch": (*Writer).count,
		"incr": (*Writer).incr, "decr": (*Writer).incr, "incrby": (*Writer).incr, "decrby": (*Writer).incr,
		"ttl": (*Writer).expiry, "pttl": (*Writer).expiry,
	} {
		fastPaths[command.Must(name).ID] = path
	}
}

// onField writes a hash command for k's field. head is the command up to its key.
func (w *Writer) onField(head string, k *Key) {
	w.Out.Count++
	w.Out.Data = append(w.Out.Data, head...)
	w.Out.Bulk(k.Home)
	w.Out.Bulk(k.Field)
}

const (
	hget    = "*3\r\n$4\r\nHGET\r\n"
	hdel    = "*3\r\n$4\r\nHDEL\r\n"
	hexists = "*3\r\n$7\r\nHEXISTS\r\n"
	hset    = "*4\r\n$4\r\nHSET\r\n" // a value must follow
)

func (w *Writer) get(c *Command) (Op, bool) { return w.read(opGet, c), true }

func (w *Writer) getMany(c *Command) (Op, bool) { return w.read(opGetMany, c), true }

func (w *Writer) read(kind opKind, c *Command) Op {
	op := w.next(kind)
	w.Out.Forward(&c.Request)
	for i := range c.Keys {
		if k := &c.Keys[i]; k.folds() {
			w.onField(hget, k)
		}
	}
	return op
}

// count serves the commands that reply with how many of their keys existed.
func (w *Writer) count(c *Command) (Op, bool) {
	op, head := w.next(opCount), hexists
	if c.Spec.Flags.Has(command.Write) {
		head = hdel
	}
	for i := range c.Keys {
		k := &c.Keys[i]
		switch {
		case k.folds():
			if w.asksFirst(c) {
				w.onField(hexists, k)
			}
			w.onField(head, k)
		case k.Hash() && head == hdel:
			w.deleteHash(c, k)
			continue
		}
		w.Out.Command(c.Spec.Name, k.Name)
	}
	return op, true
}

// asksFirst reports whether HEXISTS must do the counting for c, because HDEL
// counts an expired field until the server has removed it.
func (w *Writer) asksFirst(c *Command) bool {
	return w.Server.FieldExpiry && c.Spec.Flags.Has(command.Write)
}

func (w *Writer) expiry(c *Command) (Op, bool) {
	op, k := w.next(opExpiry), &c.Keys[0]
	w.Out.Forward(&c.Request)
	if w.Server.FieldExpiry {
		w.Out.Command("HPTTL", k.Home, []byte("FIELDS"), []byte("1"), k.Field)
	} else {
		w.onField(hexists, k)
	}
	if k.Rule.Adopt { // the hash may have an expiry of its own
		w.Out.Command("PTTL", k.Home)
	}
	return op, true
}

func (w *Writer) set(c *Command) (Op, bool) {
	switch {
	case len(c.Args) == 3:
		return w.setMany(c)
	case len(c.Args) == 5 && (resp.Is(c.Args[3], "ex") || resp.Is(c.Args[3], "px")):
		return w.overwrite(c, c.Args[4])
	}
	return Op{}, false
}

func (w *Writer) setExpiring(c *Command) (Op, bool) { return w.overwrite(c, c.Args[2]) }

// overwrite serves a SET with an expiry. With a sound one it cannot fail, so
// the old value need not be brought first.
func (w *Writer) overwrite(c *Command, lifetime []byte) (Op, bool) {
	if n, ok := resp.ParseInt(lifetime); !ok || n < 1 || n > 1<<40 {
		return Op{}, false
	}
	op, k := w.next(opPlain), &c.Keys[0]
	w.Out.Forward(&c.Request)
	w.onField(hdel, k)
	if w.Server.FoldExpiry && k.Rule.target != toString {
		w.step("settle", c.Keys)
	}
	return op, true
}

// A pair is a legacy key and its new value.
type pair struct {
	key   *Key
	value []byte
}

// setMany serves SET without options, and MSET.
func (w *Writer) setMany(c *Command) (Op, bool) {
	if len(c.Args) != 1+2*len(c.Keys) {
		return Op{}, false
	}
	scripted := 0
	for i := range c.Keys {
		if k := &c.Keys[i]; k.folds() && k.Rule.target == toField {
			scripted++
		}
	}
	if scripted > 0 && w.Mode == Queued {
		return Op{}, false
	}
	// HSET can fail, so only a script can follow it with DEL. One serves a whole run of commands.
	op := Op{int32(w.Out.Count), opStored}
	if scripted < len(c.Keys) {
		op = w.next(opPlain)
		w.Out.Forward(&c.Request)
	}
	for i := range c.Keys {
		switch k, value := &c.Keys[i], c.Args[2+2*i]; {
		case !k.folds():
		case k.Rule.target == toField:
			w.sets = append(w.sets, pair{k, value})
		case k.Rule.target == toBoth:
			w.onField(hset, k)
			w.Out.Bulk(value)
		default:
			w.onField(hdel, k)
		}
	}
	if op.kind == opPlain {
		w.sealSets()
	}
	return op, true
}

func (w *Writer) sealSets() {
	if len(w.sets) == 0 {
		return
	}
	w.eval(setScript, 2*len(w.sets), 1+2*len(w.sets))
	adopted := "0"
	for _, p := range w.sets {
		if w.Out.Bulk(p.key.Name); p.key.Rule.Adopt {
			adopted = "1"
		}
	}
	for _, p := range w.sets {
		w.Out.Bulk(p.key.Home)
	}
	w.Out.Word(adopted)
	for _, p := range w.sets {
		w.Out.Bulk(p.key.Field)
		w.Out.Bulk(p.value)
	}
	clear(w.sets)
	w.sets = w.sets[:0]
}

func (w *Writer) incr(c *Command) (Op, bool) {
	by, ok := int64(1), true
	if len(c.Args) == 3 {
		by, ok = resp.ParseInt(c.Args[2])
	}
	if !ok || by == math.MinInt64 || w.Mode == Queued {
		return Op{}, false
	}
	if c.Spec.Name[0] == 'd' {
		by = -by
	}
	op, k := w.next(opNumber), &c.Keys[0]
	w.eval(incrScript, 3, 3)
	w.Out.Bulk(k.Name)
	w.Out.Bulk(k.Home)
	w.Out.Bulk(w.scratch("void", k.Name))
	w.Out.Bulk(k.Rule.policy(w.Server))
	w.Out.Bulk(k.Field)
	var digits [20]byte
	w.Out.Word(string(strconv.AppendInt(digits[:0], by, 10)))
	return op, true
}
