package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
)

const quorum = 2

// reserve is the end of the log, which is kept for the empty records of later leaders.
const reserve = 4096

var (
	errDeposed = errors.New("a replica has promised a later epoch")
	errFull    = errors.New("the log is full")
)

// A leader appends to the log. A goroutine for each replica keeps that one up to date, at its own pace.
type leader struct {
	epoch uint64
	node  *yonder.Node
	ctx   context.Context // ends when it is deposed or closed
	end   context.CancelCauseFunc

	mu      sync.Mutex
	changed chan struct{} // is closed and replaced
	log     records
	found   map[int]bool // the replicas whose logs recovery has seen
	durable []int        // bytes of log, at each replica
}

// lead recovers the log. Something else elects leaders, and gives each a higher epoch than the last.
func lead(ctx context.Context, epoch uint64, addrs []string) (*leader, error) {
	node, err := yonder.Open(config)
	if err != nil {
		return nil, err
	}
	l := &leader{epoch: epoch, node: node, changed: make(chan struct{}), found: map[int]bool{}, durable: make([]int, len(addrs))}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	for i, addr := range addrs {
		go func() {
			for l.ctx.Err() == nil {
				if err := l.replicate(i, addr); errors.Is(err, errDeposed) {
					l.end(err)
				}
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
	if err = l.until(ctx, l.recovered); err == nil {
		err = l.await(ctx, quorum)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// replicate serves one replica until something fails.
func (l *leader) replicate(i int, addr string) error {
	peer, err := l.node.Dial(l.ctx, addr)
	if err != nil {
		return err
	}
	defer peer.Close()
	remote, err := l.lease(peer)
	if err != nil {
		return err
	}
	stored := make([]byte, logSize)
	if err := remote.Read(l.ctx, stored, 0); err != nil {
		return err
	}
	l.change(func() { l.recover(i, parse(stored)) })

	queue := l.node.NewQueue()
	defer queue.Close()
	for done := 0; ; {
		var log []byte
		if err := l.until(l.ctx, func() bool { log = l.log.bytes; return l.recovered() && len(log) > done }); err != nil {
			return err
		}
		// What the replica has already is left alone, but it may never have been persisted.
		from := done
		for done == 0 && from < len(log) && stored[from] == log[from] {
			from++
		}
		// One round trip, for all that was appended during the last.
		queue.Write(remote, log[from:], int64(from))
		queue.Persist(remote, int64(done), int64(len(log)-done))
		if err := queue.Wait(l.ctx); err != nil {
			return err
		}
		done = len(log)
		l.change(func() { l.durable[i] = done })
	}
}

func (l *leader) lease(peer *yonder.Peer) (*yonder.Remote, error) {
	var handle yonder.Handle
	reply, err := peer.Call(l.ctx, le.AppendUint64(nil, l.epoch))
	if err == nil && len(reply) == 0 {
		err = errDeposed
	} else if err == nil {
		err = handle.UnmarshalBinary(reply)
	}
	if err != nil {
		return nil, err
	}
	return peer.Attach(l.ctx, handle)
}

// recover takes the newest log of a quorum, which has every entry that ever counted. An
// empty record in this epoch follows it, and once that counts, all before it does.
func (l *leader) recover(i int, theirs records) {
	if l.recovered() {
		return
	}
	l.found[i] = true
	if theirs.newer(l.log) {
		l.log = theirs
	}
	if !l.recovered() {
		return
	}
	if len(l.log.bytes)+headerSize > logSize {
		l.found = map[int]bool{}
		l.end(errFull)
		return
	}
	l.log.add(l.epoch, "")
}

func (l *leader) recovered() bool { return len(l.found) >= quorum }

// append returns nil once a quorum has the entry durably. After an error it may yet come to count.
func (l *leader) append(ctx context.Context, text string) error {
	fits := false
	l.change(func() {
		if fits = len(l.log.bytes)+headerSize+len(text) <= logSize-reserve; fits {
			l.log.add(l.epoch, text)
		}
	})
	if !fits {
		return errFull
	}
	return l.await(ctx, quorum)
}

// await waits until n replicas have all that has been appended so far.
func (l *leader) await(ctx context.Context, n int) error {
	l.mu.Lock()
	end := len(l.log.bytes)
	l.mu.Unlock()
	return l.until(ctx, func() bool { return slices.Sorted(slices.Values(l.durable))[len(l.durable)-n] >= end })
}

func (l *leader) entries() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.log.texts)
}

func (l *leader) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *leader) until(ctx context.Context, holds func() bool) error {
	for {
		l.mu.Lock()
		done, changed := holds(), l.changed
		l.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		}
	}
}

func (l *leader) close() {
	l.end(yonder.ErrClosed)
	l.node.Close()
}
