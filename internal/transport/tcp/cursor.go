package tcp

import (
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// directFrom is the size from which a buffer is sealed where it lies, and not copied beside its neighbours first.
const directFrom = 2 << 10

// A cursor is a place in a list of buffers, none of them empty, and any of them perhaps not mapped.
type cursor struct {
	bufs [][]byte
	at   int // in the first
}

func (c *cursor) done() bool { return len(c.bufs) == 0 }

// front returns what is left of the first buffer.
func (c *cursor) front() []byte { return c.bufs[0][c.at:] }

func (c *cursor) advance(n int) {
	c.at += n
	if c.at == len(c.bufs[0]) {
		c.bufs, c.at = c.bufs[1:], 0
	}
}

// fill copies as much of src as the first buffer has room for.
func (c *cursor) fill(src []byte) int {
	n := min(len(c.front()), len(src))
	memops.Move(c.front(), src)
	c.advance(n)
	return n
}

// nextPlaintext returns the bytes for one record, as many as room has at most: a part of a large buffer, or small ones joined in room.
// A small one that is not mapped ends the joining, and then comes by itself, so that its fault costs no other.
func (c *cursor) nextPlaintext(room []byte) []byte {
	front := c.front()
	if len(front) < directFrom {
		n := 0
		for !c.done() && len(c.front()) < directFrom && n+len(c.front()) <= len(room) {
			k := len(c.front())
			if !memops.Copy(room[n:], c.front()) {
				break
			}
			n += k
			c.advance(k)
		}
		if n > 0 {
			return room[:n]
		}
	}
	front = front[:min(len(front), len(room))]
	c.advance(len(front))
	if !c.done() {
		memops.Prefetch(c.front()) // It arrives while the cipher works on this one.
	}
	return front
}
