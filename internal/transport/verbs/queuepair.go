package verbs

import (
	"errors"
	"math/bits"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxInline keeps a work request with its data within 128 bytes on common adapters.
const maxInline = 92

// A queuePair is one end of a pipe.
type queuePair struct {
	device *device
	qp     *ibv.QP
	number uint32
	port   int
	inline int
	cm     connection // on iWARP
}

// newQueuePair makes one with room for depth requests, which lets its peer do what serves says.
func (at site) newQueuePair(depth int, serves ibv.Access, srq *ibv.SRQ) (*queuePair, error) {
	d := at.device
	q := &queuePair{device: d, port: at.Port}
	var err error
	// A device does not say beforehand how much it can inline. Some refuse too much, and some give less.
	for _, inline := range []int{maxInline, 64, 32, 0} {
		a := &ibv.QPInitAttr{
			SendCQ: d.cq, RecvCQ: d.cq, SRQ: srq, Type: ibv.RC,
			MaxSend: uint32(depth), MaxRecv: 1, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInline: uint32(inline * cost(serves == 0)),
		}
		q.qp, err = d.pd.NewQP(a)
		q.inline = min(inline, int(a.MaxInline))
		if !errors.Is(err, syscall.EINVAL) {
			break
		}
	}
	if err != nil {
		return nil, d.explain(err)
	}
	q.number = q.qp.Number
	if err := q.qp.Modify(&ibv.QPAttr{State: ibv.StateInit, Port: uint8(at.Port), Access: serves}, ibv.ToInit); err != nil {
		q.qp.Close()
		return nil, d.explain(err)
	}
	return q, nil
}

// join connects the queue pair to one on InfiniBand or RoCE, by the numbers alone.
func (q *queuePair) join(here site, there wire.Endpoint, c *wire.Connect, peer uint32, started, served int, patience time.Duration) error {
	const (
		retries   = 7  // the most; for a receiver that is not ready it means for ever
		notReady  = 12 // 0.64 ms between those
		timerUnit = 4096 * time.Nanosecond
	)
	a := &ibv.QPAttr{
		State: ibv.StateRTR, MTU: ibv.MTU(bits.Len(uint(c.MTU)) - 8), PeerQP: peer, RecvPSN: c.PSN, SendPSN: c.PSN,
		PeerLID: there.LID, PathPort: uint8(here.Port), ReadsStarted: uint8(started), ReadsServed: uint8(served),
		RNRTimer: notReady, Retries: retries, RNRRetries: retries,
		// The adapter gives up in about half of the patience, and no lost packet costs over a second.
		Timeout: uint8(min(bits.Len(uint(patience/16/timerUnit))-1, 18)),
	}
	if here.global || !here.Address.Contains(there.Address.Addr()) {
		a.Global, a.PeerGID, a.GIDIndex, a.HopLimit = 1, there.Address.Addr().As16(), uint8(here.index), 64
	}
	err := q.qp.Modify(a, ibv.ToRTR)
	a.State = ibv.StateRTS
	if err == nil {
		err = q.qp.Modify(a, ibv.ToRTS)
	}
	if err != nil {
		return found("rdma-unreachable", "%s cannot connect from %v to %v: %v", q.device.label(), here.Address.Addr(), there.Address.Addr(), err)
	}
	return nil
}

// halt makes the queue pair fail what it holds, and take no more.
func (q *queuePair) halt() {
	_ = q.qp.Modify(&ibv.QPAttr{State: ibv.StateError}, ibv.ToError)
	q.cm.close()
}

// destroy follows halt. When it returns, the adapter touches no memory on the queue pair's behalf.
func (q *queuePair) destroy() {
	q.device.drain() // Some drivers drop the completions of a queue pair that is gone.
	q.qp.Close()
	q.device.drain()
}
