package proxy

import (
	"sync"

	"github.com/hashfold/hashfold/internal/resp"
)

const (
	inputSize = 64 << 10
	// maxKept is the largest buffer that is used again.
	maxKept = 8 << 20
)

// workspace is the memory that a session needs only while it has input.
// Sessions share them, so an idle client costs little.
type workspace struct {
	in       []byte
	start    int // of the input that is yet to be framed
	args     [][]byte
	requests []request
	batch    batch
	out      resp.Buffer
}

var workspaces = sync.Pool{New: func() any { return &workspace{in: make([]byte, 0, inputSize)} }}

func (w *workspace) pending() int { return len(w.in) - w.start }

// space returns room for more input. need is a length that the next request will reach.
func (w *workspace) space(need int) []byte {
	const least = 4 << 10
	pending := w.pending()
	// A length that a client has only announced gets a few times what has come.
	want := max(pending, min(need, 4*pending+maxKept/2)) + least
	if w.start+want > cap(w.in) && (cap(w.in)-len(w.in) < least || need <= want) {
		in := w.in[:0]
		// Moving input down is worth it only if that frees as much as it copies.
		if want > cap(in) || w.start < pending && cap(w.in)-len(w.in) < least {
			in = make([]byte, 0, max(want, 2*pending))
		}
		w.in, w.start = append(in, w.in[w.start:]...), 0
	}
	return w.in[len(w.in):cap(w.in)]
}

func (w *workspace) clearRequests() { w.args, w.requests = w.args[:0], w.requests[:0] }

func (w *workspace) release() {
	w.in, w.start, w.batch.session = w.in[:0], 0, nil
	if max(cap(w.in), cap(w.out.Data), 24*cap(w.args)) <= maxKept {
		workspaces.Put(w)
	}
}
