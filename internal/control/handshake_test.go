package control_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/tcp"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func listen(t *testing.T) net.Listener {
	l := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { l.Close() })
	return l
}

func newEndpoint(t *testing.T, keys key.Ring) *control.Endpoint {
	e := control.NewEndpoint(control.Config{
		Keys: keys, Transports: []transport.Transport{tcp.Tunnel}, Allowed: []string{"tcp"},
		Timeout: 4 * time.Second, MaxPeers: 1, Regions: &region.Table{}, Workers: progress.NewPool(0),
		Log: slog.New(slog.DiscardHandler), Stats: new(stats.Registry), Dial: new(net.Dialer).DialContext,
		NewReceiver: func(*control.Session) control.Receiver { return nil },
	})
	t.Cleanup(e.Workers.Close)
	t.Cleanup(e.Close)
	return e
}

// A rewriter returns the records that another version would send in place of one note.
type rewriter func(wire.Note) []byte

func record(body []byte) []byte { return wire.AppendRecord(nil, wire.RecordNote, body) }

func unchanged(n wire.Note) []byte { return record(n.Marshal()) }

func withHello(edit func(*wire.Hello)) rewriter {
	return func(n wire.Note) []byte {
		if n.Hello != nil {
			edit(n.Hello)
		}
		return unchanged(n)
	}
}

// afterEach follows every note with more, so that it comes in every stage of a session.
func afterEach(more []byte) rewriter {
	return func(n wire.Note) []byte { return slices.Concat(unchanged(n), more) }
}

// relay has an id of its own, since a proof holds for one connection.
func (d rewriter) relay(to *tls.Conn, from io.Reader, isDialer bool) {
	defer to.Close()
	for {
		kind, body, err := wire.ReadRecord(from, nil)
		if err != nil {
			return
		}
		out := wire.AppendRecord(nil, kind, body)
		if n, err := wire.ParseNote(body); kind == wire.RecordNote && err == nil {
			if n.Hello != nil {
				identity := key.NewIdentity()
				n.Hello.Node = identity.ID()
				n.Hello.Proof = identity.Prove(to, isDialer)
			}
			out = d(n)
		}
		_, _ = to.Write(out) // The other relay sees the failure, once it has passed on the last notes.
	}
}

// connect dials an owner of the region "r", through a relay that rewrites each end's notes.
func connect(t *testing.T, dialer, listener rewriter) (s *control.Session, user, owner *control.Endpoint, err error) {
	var relaying sync.WaitGroup
	t.Cleanup(relaying.Wait)
	keys := assert.Must(key.Find([]byte("8f3a1c5e7b9d02468ace13579bdf0f1e")))(t)
	front, back := listen(t), listen(t)
	owner = newEndpoint(t, keys)
	r := assert.Must(owner.Regions.Add(7, memory.Borrow(make([]byte, 64)), access.Read))(t)
	assert.OK(t, r.Publish("r"))
	owner.Listen(back)

	c := assert.Must(net.Dial("tcp", back.Addr().String()))(t)
	far, _, err := keys.Handshake(t.Context(), c, true)
	assert.OK(t, err)
	relaying.Go(func() {
		c, err := front.Accept()
		if err != nil {
			return
		}
		near, _, err := keys.Handshake(context.Background(), c, false)
		if err != nil {
			c.Close()
			return
		}
		relaying.Go(func() { dialer.relay(far, near, true) })
		listener.relay(near, far, false)
	})
	user = newEndpoint(t, keys)
	s, err = user.Connect(t.Context(), front.Addr().String())
	return s, user, owner, err
}

func TestADialerIsToldWhichEndToUpgrade(t *testing.T) {
	version := func(v int) rewriter { return withHello(func(h *wire.Hello) { h.Version = v }) }
	for _, c := range []struct {
		dialer, listener int
		older            string
	}{
		{wire.Version - 1, wire.Version, "dials"},
		{wire.Version + 1, wire.Version, "listens"},
		{wire.Version, wire.Version - 1, "listens"},
		{wire.Version, wire.Version + 1, "dials"},
	} {
		want := fmt.Sprintf("dials speaks protocol version %d, and the one that listens version %d: upgrade Yonder on the node that %s", c.dialer, c.listener, c.older)
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			_, _, _, err := connect(t, version(c.dialer), version(c.listener))
			assert.ErrorSays(t, err, want)
		})
	}
}

func TestWhatALaterVersionAddsIsIgnored(t *testing.T) {
	for name, d := range map[string]rewriter{
		"paths": withHello(func(h *wire.Hello) { h.Paths = slices.Insert(h.Paths, 0, "later") }),
		"notes": afterEach(record([]byte(`{"id":1,"later":{"a":[1]}}`))),
		"record types": func(n wire.Note) []byte {
			return append(wire.AppendRecord(nil, 200, []byte("\x00not JSON")), unchanged(n)...)
		},
		"fields": func(n wire.Note) []byte {
			b := bytes.ReplaceAll(n.Marshal(), []byte(`{"`), []byte(`{"later":[1,"a"],"`))
			return record(b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _, _, err := connect(t, d, d)
			assert.OK(t, err)
			found := assert.Must(s.Lookup(t.Context(), wire.Lookup{Name: "r"}))(t)
			if found == nil || found.Region != 7 || found.Size != 64 {
				t.Errorf("the lookup found %+v", found)
			}
			assert.OK(t, s.Err())
		})
	}
}

func TestAPeerThatDoesNotProveAnotherKeyIsDisconnected(t *testing.T) {
	next := assert.Must(key.Find([]byte("d02468ace13579bdf0f1e8f3a1c5e7b9")))(t)
	for name, d := range map[string]rewriter{
		// The relay has connections of its own, so each proof that it passes on is for another.
		"its proof is for another connection": unchanged,
		"it sends only heartbeats": func(n wire.Note) []byte {
			if n.Answer != nil && n.Answer.Proofs != nil {
				return nil
			}
			return unchanged(n)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, dialer, owner, err := connect(t, unchanged, d)
			assert.OK(t, err)
			if name == "it sends only heartbeats" {
				dialer.Timeout = 200 * time.Millisecond // The watchdog is running already, so this shortens only the wait for a proof.
			}
			owner.SetKeys(slices.Concat(owner.KeyRing(), next))
			dialer.SetKeys(next)
			<-s.Done()
			assert.ErrorIs(t, s.Err(), errs.ErrUnauthorized)
		})
	}
}
