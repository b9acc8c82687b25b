package transport

// A List is a queue of batches that never allocates, and from which any can be
// removed in constant time. A batch is in at most one. The zero List is empty.
type List struct{ head, tail *Batch }

// links are a batch's place in a List.
type links struct {
	list       *List
	prev, next *Batch
}

// Front returns the oldest batch, or nil.
func (l *List) Front() *Batch { return l.head }

// Has reports whether b is in the list.
func (l *List) Has(b *Batch) bool { return b.list == l }

// Push adds b at the end.
func (l *List) Push(b *Batch) {
	b.links = links{list: l, prev: l.tail}
	if l.tail == nil {
		l.head = b
	} else {
		l.tail.next = b
	}
	l.tail = b
}

// Remove takes out a batch that the list has.
func (l *List) Remove(b *Batch) {
	if b.prev == nil {
		l.head = b.next
	} else {
		b.prev.next = b.next
	}
	if b.next == nil {
		l.tail = b.prev
	} else {
		b.next.prev = b.prev
	}
	b.links = links{}
}
