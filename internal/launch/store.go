package launch

import (
	"context"
	"encoding/base64"
	"fmt"
)

// A store is a launcher's table of texts. Its calls block, and cannot be cancelled.
type store interface {
	Put(key, text string) error
	// Fence returns once all ranks have called it, and can Get what was Put before.
	Fence() error
	Get(rank int, key string) (string, error)
	Close() error
}

// storing is a Launcher that has a store.
type storing struct {
	store
	place Place
}

func overStore(ctx context.Context, open func() (store, Place, error)) (Launcher, error) {
	return patiently(ctx, func() (l *storing, err error) {
		l = new(storing)
		l.store, l.place, err = open()
		return l, err
	})
}

// patiently leaves f behind if ctx ends first.
func patiently[T any](ctx context.Context, f func() (T, error)) (none T, err error) {
	var result T
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = f()
		ended <- err
	}()
	select {
	case err := <-ended:
		return result, err
	case <-ctx.Done():
		return none, fmt.Errorf("the launcher has not answered, as when a rank has not joined: %w", ctx.Err())
	}
}

func (l *storing) Place() Place { return l.place }

// Not every store takes blanks or an equals sign.
var encoding = base64.RawURLEncoding

// put begins the text with an x, so that it is never empty.
func (l *storing) put(name string, b []byte) error {
	return l.Put(fmt.Sprintf("yonder-%s-%d", name, l.place.Rank), "x"+encoding.EncodeToString(b))
}

func (l *storing) get(rank int, name string) ([]byte, error) {
	text, err := l.Get(rank, fmt.Sprintf("yonder-%s-%d", name, rank))
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", rank, err)
	}
	return encoding.DecodeString(text[min(len(text), 1):])
}

func (l *storing) Introduce(ctx context.Context, card []byte, others []int) ([][]byte, error) {
	return patiently(ctx, func() (cards [][]byte, err error) {
		if err = l.put("card", card); err == nil {
			err = l.Fence()
		}
		cards = make([][]byte, len(others))
		for i := 0; i < len(others) && err == nil; i++ {
			cards[i], err = l.get(others[i], "card")
		}
		return cards, err
	})
}

func (l *storing) Close(ctx context.Context) error {
	_, err := patiently(ctx, func() (struct{}, error) { return struct{}{}, l.store.Close() })
	return err
}
