package memops

// A Cursor is a position in a list of buffers, none of which is empty.
type Cursor struct {
	Bufs  [][]byte
	Index int // of the current buffer
	skip  int // bytes of that buffer that have been passed
}

// Done reports whether the cursor has passed every buffer.
func (c *Cursor) Done() bool { return c.Index == len(c.Bufs) }

// Front returns the rest of the current buffer.
func (c *Cursor) Front() []byte { return c.Bufs[c.Index][c.skip:] }

// SetFront replaces the rest of the current buffer with b. No other method changes Bufs.
func (c *Cursor) SetFront(b []byte) {
	c.Bufs[c.Index] = b
	c.skip = 0
}

// Advance passes up to n bytes, and returns how many of the n lie beyond the last buffer.
func (c *Cursor) Advance(n int) int {
	n += c.skip
	c.skip = 0
	for ; c.Index < len(c.Bufs); c.Index++ {
		if n < len(c.Bufs[c.Index]) {
			c.skip = n
			return 0
		}
		n -= len(c.Bufs[c.Index])
	}
	return n
}
