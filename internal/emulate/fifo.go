package emulate

import "slices"

// A fifo is a queue of pointers that stops allocating once it has been as long as it gets.
type fifo[T any] struct {
	items []*T
	head  int
}

func (f *fifo[T]) all() []*T { return f.items[f.head:] }

func (f *fifo[T]) len() int { return len(f.items) - f.head }

func (f *fifo[T]) push(item *T) {
	if len(f.items) == cap(f.items) && f.head >= len(f.items)/2 {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() *T {
	item := f.items[f.head]
	f.items[f.head] = nil
	if f.head++; f.head == len(f.items) {
		f.items, f.head = f.items[:0], 0
	}
	return item
}

func (f *fifo[T]) remove(item *T) {
	switch i := slices.Index(f.all(), item); {
	case i == 0:
		f.pop()
	case i > 0:
		f.items = slices.Delete(f.items, f.head+i, f.head+i+1)
	}
}
