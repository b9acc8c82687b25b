package main

import (
	"net"
	"sync"
	"sync/atomic"
)

// A relay forwards TCP connections to one replica. Locking stall holds up its traffic.
type relay struct {
	net.Listener
	target atomic.Pointer[string]
	stall  sync.RWMutex
}

func newRelay() (*relay, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &relay{Listener: l}
	go r.serve()
	return r, nil
}

func (r *relay) serve() {
	for {
		front, err := r.Accept()
		if err != nil {
			return
		}
		back, err := net.Dial("tcp", *r.target.Load())
		if err != nil {
			front.Close()
			continue
		}
		go r.forward(front, back)
		go r.forward(back, front)
	}
}

func (r *relay) forward(from, to net.Conn) {
	defer to.Close()
	b := make([]byte, 32<<10)
	for {
		n, err := from.Read(b)
		if err != nil {
			return
		}
		r.stall.RLock()
		_, _ = to.Write(b[:n])
		r.stall.RUnlock()
	}
}
