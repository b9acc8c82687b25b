package transport

// A Flusher is a Stream whose Write may take more than it can send at once.
type Flusher interface {
	// Flush sends what it can of that, for a user who has nothing to read or write. It reports whether some is still held.
	Flush() (held bool, err error)
}
