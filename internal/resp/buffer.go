package resp

import (
	"io"
	"slices"
)

// borrowAt is the size at which a write of its own costs less than a copy.
const borrowAt = 32 << 10

// Buffer gathers bytes to send. It copies small pieces and borrows large ones,
// which must not change until it has been written.
type Buffer struct {
	// Data may be appended to directly.
	Data     []byte
	borrowed []piece
}

type piece struct {
	at   int // in Data
	data []byte
}

// Add appends p.
func (b *Buffer) Add(p []byte) {
	if len(p) >= borrowAt {
		b.borrowed = append(b.borrowed, piece{len(b.Data), p})
		return
	}
	b.Data = append(b.Data, p...)
}

// AddBuffer appends all that other holds.
func (b *Buffer) AddBuffer(other *Buffer) {
	for _, p := range other.borrowed {
		b.borrowed = append(b.borrowed, piece{len(b.Data) + p.at, p.data})
	}
	b.Data = append(b.Data, other.Data...)
}

// Bulk appends a bulk string.
func (b *Buffer) Bulk(p []byte) {
	b.Data = AppendHeader(b.Data, '$', len(p))
	b.Add(p)
	b.Data = append(b.Data, '\r', '\n')
}

// Word appends a bulk string.
func (b *Buffer) Word(s string) {
	b.Data = append(append(AppendHeader(b.Data, '$', len(s)), s...), '\r', '\n')
}

// Borrows reports whether b refers to memory that it does not own.
func (b *Buffer) Borrows() bool { return len(b.borrowed) > 0 }

// Len returns the number of bytes to send.
func (b *Buffer) Len() int {
	n := len(b.Data)
	for _, p := range b.borrowed {
		n += len(p.data)
	}
	return n
}

// Empty reports whether there is nothing to send.
func (b *Buffer) Empty() bool { return len(b.Data) == 0 && len(b.borrowed) == 0 }

// Reset empties b and keeps its memory.
func (b *Buffer) Reset() {
	clear(b.borrowed)
	b.Data, b.borrowed = b.Data[:0], b.borrowed[:0]
}

// Flush writes b to w and empties it.
func (b *Buffer) Flush(w io.Writer) (err error) {
	write := func(p []byte) {
		if len(p) > 0 && err == nil {
			_, err = w.Write(p)
		}
	}
	at := 0
	for _, p := range b.borrowed {
		write(b.Data[at:p.at])
		write(p.data)
		at = p.at
	}
	write(b.Data[at:])
	b.Reset()
	return err
}

// Pipeline is a run of commands for one backend.
type Pipeline struct {
	Buffer
	// Count is the number of commands.
	Count int
	// Atomic says that they must run inside one MULTI.
	Atomic bool
	// Needs lists the scripts that must be loaded within that MULTI.
	Needs []*Script
}

// Begin starts a command of n words, of which name is the first.
func (p *Pipeline) Begin(n int, name string) {
	p.Count++
	p.Data = AppendHeader(p.Data, '*', n)
	p.Word(name)
}

// Command appends a whole command.
func (p *Pipeline) Command(name string, args ...[]byte) {
	p.Begin(1+len(args), name)
	for _, arg := range args {
		p.Bulk(arg)
	}
}

// Forward appends a request.
func (p *Pipeline) Forward(req *Request) {
	p.Count++
	if req.Raw != nil {
		p.Add(req.Raw)
		return
	}
	p.Data = AppendHeader(p.Data, '*', len(req.Args))
	for _, arg := range req.Args {
		p.Bulk(arg)
	}
}

// Need makes the pipeline atomic, with s loaded.
func (p *Pipeline) Need(s *Script) {
	if p.Atomic = true; !slices.Contains(p.Needs, s) {
		p.Needs = append(p.Needs, s)
	}
}

// Reset empties p and keeps its memory.
func (p *Pipeline) Reset() {
	p.Buffer.Reset()
	p.Count, p.Atomic, p.Needs = 0, false, p.Needs[:0]
}
