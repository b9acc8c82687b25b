// Package fifo has two first-in, first-out containers that do not allocate in their steady state.
package fifo

import "slices"

// A Queue holds pointers in a slice, which it reuses. The zero Queue is empty.
type Queue[T any] struct {
	items []*T
	head  int
}

// All returns the items, oldest first, until the next change.
func (f *Queue[T]) All() []*T { return f.items[f.head:] }

// Len counts the items.
func (f *Queue[T]) Len() int { return len(f.items) - f.head }

// Push adds an item.
func (f *Queue[T]) Push(item *T) {
	if len(f.items) == cap(f.items) && f.head >= len(f.items)/2 {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, item)
}

// Pop takes the oldest item.
func (f *Queue[T]) Pop() *T {
	item := f.items[f.head]
	f.items[f.head] = nil
	f.head++
	if f.head == len(f.items) {
		f.items, f.head = f.items[:0], 0
	}
	return item
}

// Remove takes an item out, if it is there.
func (f *Queue[T]) Remove(item *T) {
	switch i := slices.Index(f.All(), item); {
	case i == 0:
		f.Pop()
	case i > 0:
		f.items = slices.Delete(f.items, f.head+i, f.head+i+1)
	}
}
