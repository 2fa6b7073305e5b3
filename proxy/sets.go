package proxy

import (
	"slices"

	"github.com/hashfold/hashfold/internal/command"
	"github.com/hashfold/hashfold/internal/resp"
)

var sunion, sinter, sdiff, sintercard = command.Must("sunion"), command.Must("sinter"), command.Must("sdiff"), command.Must("sintercard")

func init() {
	plan(map[string]planner{"sunion": planSets, "sinter": planSets, "sdiff": planSets, "sintercard": planSets})
}

// planSets has each shard combine its own sets, and combines the results.
func planSets(b *batch, r *request) {
	if _, ok := cardinalityLimit(r); !ok || len(r.Keys) == 0 {
		// The backend words the error, and reads no key before it does.
		b.add(r, b.anyShard(), &r.Command)
		return
	}
	if !b.group(r) {
		return
	}
	if len(b.groups) == 1 {
		b.add(r, b.groups[0].shard, &r.Command)
		return
	}
	r.merge = mergeSets
	for i, g := range b.groups {
		spec := r.Spec
		if spec == sintercard {
			spec = sinter
		} else if spec == sdiff && i > 0 {
			spec = sunion
		}
		b.add(r, g.shard, b.subset(r, g, spec, []byte(spec.Name), 1))
	}
}

// cardinalityLimit returns SINTERCARD's LIMIT, and whether r is well formed.
func cardinalityLimit(r *request) (limit int64, ok bool) {
	if r.Spec != sintercard {
		return 0, true
	}
	if n, _ := resp.ParseInt(r.Args[1]); n != int64(len(r.Keys)) {
		return 0, false
	}
	for option := range slices.Chunk(r.Args[2+len(r.Keys):], 2) {
		if len(option) < 2 || !resp.Is(option[0], "limit") {
			return 0, false
		}
		if limit, ok = resp.ParseInt(option[1]); !ok || limit < 0 {
			return 0, false
		}
	}
	return limit, true
}

func mergeSets(b *batch, r *request, parts []part) []byte {
	if err := firstError(parts); err != nil {
		return err
	}
	var members [][]byte
	holders := map[string]int{}
	for i, p := range parts {
		for member := range resp.Elements(p.reply) {
			if n := holders[string(member)]; n > 0 || i == 0 || r.Spec == sunion {
				if holders[string(member)]++; n == 0 {
					members = append(members, member)
				}
			}
		}
	}
	if r.Spec != sunion {
		want := len(parts)
		if r.Spec == sdiff {
			want = 1
		}
		members = slices.DeleteFunc(members, func(m []byte) bool { return holders[string(m)] != want })
	}
	if limit, _ := cardinalityLimit(r); limit > 0 {
		return integer(min(limit, int64(len(members))))
	} else if r.Spec == sintercard {
		return integer(len(members))
	}
	return join(b.session.protocol.Set(nil, len(members)), members)
}

func join(head []byte, elements [][]byte) []byte {
	for _, e := range elements {
		head = append(head, e...)
	}
	return head
}
