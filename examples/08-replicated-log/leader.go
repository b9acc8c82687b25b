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

// reserve is the space at the end of the log that is kept for the empty records of later leaders.
const reserve = 4096

var (
	errDeposed = errors.New("a replica has promised a later epoch")
	errFull    = errors.New("the log is full")
)

// A leader appends to the log. A goroutine for each replica keeps that one up to date, at its own pace.
type leader struct {
	epoch uint64
	node  *yonder.Node
	ctx   context.Context // ends when the leader is deposed or closed
	end   context.CancelCauseFunc

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever a field below changes
	log     records
	found   map[int]bool // the replicas whose logs have been read during recovery
	durable []int        // how many bytes of the log each replica holds durably
}

// lead starts a leader, and returns once it has recovered the log. Electing leaders is up to the caller, which must give each a higher epoch than the last.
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
	err = l.until(ctx, l.recovered)
	if err == nil {
		err = l.await(ctx, quorum)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// replicate connects to one replica, and keeps its log up to date until something fails.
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
		err := l.until(l.ctx, func() bool {
			log = l.log.bytes
			return l.recovered() && len(log) > done
		})
		if err != nil {
			return err
		}
		// Bytes that the replica already has are not written again. They are persisted, since they may not be durable yet.
		from := done
		for done == 0 && from < len(log) && stored[from] == log[from] {
			from++
		}
		// One round trip carries everything that was appended during the previous one.
		queue.Write(remote, log[from:], int64(from))
		queue.Persist(remote, int64(done), int64(len(log)-done))
		if err := queue.Wait(l.ctx); err != nil {
			return err
		}
		done = len(log)
		l.change(func() { l.durable[i] = done })
	}
}

// lease asks a replica for the right to write its log.
func (l *leader) lease(peer *yonder.Peer) (*yonder.Remote, error) {
	reply, err := peer.Call(l.ctx, le.AppendUint64(nil, l.epoch))
	if err != nil {
		return nil, err
	}
	if len(reply) == 0 {
		return nil, errDeposed
	}
	var handle yonder.Handle
	if err := handle.UnmarshalBinary(reply); err != nil {
		return nil, err
	}
	return peer.Attach(l.ctx, handle)
}

// recover takes in one replica's log. The newest log of any quorum has every committed entry, so the leader
// adopts that. It then adds an empty record in its own epoch. Committing that record commits all before it.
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

// append returns nil once a quorum has the entry durably. After an error, the entry may still be committed later.
func (l *leader) append(ctx context.Context, text string) error {
	fits := false
	l.change(func() {
		fits = len(l.log.bytes)+headerSize+len(text) <= logSize-reserve
		if fits {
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

// change runs f under the lock, and wakes the callers of until.
func (l *leader) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	close(l.changed)
	l.changed = make(chan struct{})
}

// until waits for holds, which it calls under the lock, to return true.
func (l *leader) until(ctx context.Context, holds func() bool) error {
	for {
		l.mu.Lock()
		done := holds()
		changed := l.changed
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
