package dualwrite

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/resp"
)

var (
	okReply  = []byte(resp.OK)
	oomReply = []byte("-OOM command not allowed when used memory > 'maxmemory'.\r\n")
)

// Reply returns what one plain Redis would have said to c, given the pipeline's replies.
func (w *Writer) Reply(op Op, c *Command, replies *resp.Replies) []byte {
	if op.kind == opPlain {
		return replies.At(int(op.first))
	}
	return w.rewritten(op, c, replies)
}

func (w *Writer) rewritten(op Op, c *Command, replies *resp.Replies) []byte {
	at := int(op.first)
	reply, start := replies.At(at), len(w.arena)
	switch op.kind {
	case opGet:
		return w.choose(&c.Keys[0], reply, replies.At(at+1))
	case opGeneral:
		step := replies.At(at - 1)
		if resp.IsError(step) {
			return redcon.AppendError(nil, "ERR the outcome is unknown, because unfolding failed: "+string(resp.Text(step)))
		}
		if n := resp.Int(step); n > 0 {
			i := slices.IndexFunc(c.Keys, func(k Key) bool { return k.folds() })
			w.Tally.Of(c.Keys[i].Rule).Differences.Add(n)
		}
		return reply
	case opFar:
		if resp.Int(reply) < 1<<53 {
			return w.scriptReply(opScript, replies.At(at+1))
		}
		return reply
	case opGetMany:
		w.mergeValues(c, replies, at)
	case opCount:
		return w.countReply(c, replies, at)
	case opExpiry:
		return w.expiryReply(c, replies, at)
	default:
		return w.scriptReply(op.kind, reply)
	}
	return w.arena[start:]
}

// choose picks between GET's reply and HGET's.
func (w *Writer) choose(k *Key, own, field []byte) []byte {
	switch {
	case field[0] != '$' || field[1] == '-' || own[0] == '-':
		return own
	case resp.IsNull(own):
		return field
	case !bytes.Equal(own, field):
		if w.Tally.Of(k.Rule).Differences.Add(1); k.Rule.fieldWins {
			return field
		}
	}
	return own
}

func (w *Writer) mergeValues(c *Command, replies *resp.Replies, at int) {
	all := replies.At(at)
	if all[0] != '*' {
		w.arena = append(w.arena, all...)
		return
	}
	w.arena = resp.AppendHeader(w.arena, '*', len(c.Keys))
	var value []byte
	for i, rest := 0, resp.Inside(all); i < len(c.Keys); i++ {
		if value, rest = resp.Cut(rest); c.Keys[i].folds() {
			at++
			value = w.choose(&c.Keys[i], value, replies.At(at))
		}
		w.arena = append(w.arena, value...)
	}
}

func (w *Writer) countReply(c *Command, replies *resp.Replies, at int) []byte {
	var total int64
	for i := range c.Keys {
		var field int64
		if c.Keys[i].folds() {
			if field, at = resp.Int(replies.At(at)), at+1; w.asksFirst(c) {
				at++
			}
		}
		own := replies.At(at)
		if at++; resp.IsError(own) {
			return own
		}
		total += max(field, resp.Int(own))
	}
	return w.integer(total)
}

func (w *Writer) expiryReply(c *Command, replies *resp.Replies, at int) []byte {
	const missing, lasting = -2, -1
	own, field, left := replies.At(at), replies.At(at+1), int64(missing)
	if field[0] == '*' && len(resp.Inside(field)) > 0 {
		left = resp.Int(resp.Inside(field))
	} else if resp.Int(field) == 1 {
		left = lasting
	}
	if resp.Int(own) != missing || left == missing {
		return own
	}
	if c.Keys[0].Rule.Adopt {
		if whole := resp.Int(replies.At(at + 2)); whole != lasting && (left == lasting || whole < left) {
			left = whole
		}
	}
	if left >= 0 && c.Spec.Name == "ttl" {
		left = (left + 500) / 1000
	}
	return w.integer(left)
}

func (w *Writer) scriptReply(kind opKind, reply []byte) []byte {
	switch {
	case resp.IsError(reply) && bytes.Contains(reply, oomReply[1:24]):
		return oomReply // without the script's name and line
	case resp.IsError(reply):
		return reply
	case kind == opStored:
		return okReply
	case kind == opNumber && reply[0] == '$':
		n, _ := resp.ParseInt(resp.Text(reply))
		return w.integer(n)
	}
	return reply
}

func (w *Writer) integer(n int64) []byte {
	start := len(w.arena)
	w.arena = redcon.AppendInt(w.arena, n)
	return w.arena[start:]
}
