package control_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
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
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/tcp"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func newEndpoint(t *testing.T, keys key.Ring) *control.Endpoint {
	e := control.NewEndpoint(control.Config{
		Keys: keys, Transports: []transport.Transport{tcp.Tunnel}, Allowed: []string{"tcp"},
		Timeout: 4 * time.Second, MaxPeers: 1, Regions: &region.Table{}, Workers: progress.NewPool(0),
		Log: slog.New(slog.DiscardHandler), Ledger: new(stats.Ledger), Dial: new(net.Dialer).DialContext,
		Welcome: func(*control.Session) control.Receiver { return nil },
	})
	t.Cleanup(e.Workers.Close)
	t.Cleanup(e.Close)
	return e
}

// A dialect returns the records that another version would send in place of one note.
type dialect func(wire.Note) []byte

func record(body []byte) []byte { return wire.AppendRecord(nil, wire.RecordNote, body) }

func plain(n wire.Note) []byte { return record(n.Marshal()) }

func withHello(edit func(*wire.Hello)) dialect {
	return func(n wire.Note) []byte {
		if n.Hello != nil {
			edit(n.Hello)
		}
		return plain(n)
	}
}

// afterEach follows every note with more, so that it comes in every stage of a session.
func afterEach(more []byte) dialect {
	return func(n wire.Note) []byte { return slices.Concat(plain(n), more) }
}

// relay has an id of its own, since a proof holds for one connection.
func (d dialect) relay(to *tls.Conn, from io.Reader, dialled bool) {
	defer to.Close()
	for {
		kind, body, err := wire.ReadRecord(from, nil)
		if err != nil {
			return
		}
		out := wire.AppendRecord(nil, kind, body)
		if n, err := wire.ParseNote(body); kind == wire.RecordNote && err == nil {
			if identity := key.NewIdentity(); n.Hello != nil {
				n.Hello.Node, n.Hello.Proof = identity.ID(), identity.Prove(to, dialled)
			}
			out = d(n)
		}
		_, _ = to.Write(out) // The other relay sees the failure, once it has passed on the last words.
	}
}

// connect dials an owner of the region "r", through a relay that has each end speak its dialect.
func connect(t *testing.T, dialler, listener dialect) (*control.Session, error) {
	s, _, _, err := connectEndpoints(t, dialler, listener)
	return s, err
}

func connectEndpoints(t *testing.T, dialler, listener dialect) (s *control.Session, user, owner *control.Endpoint, err error) {
	var relaying sync.WaitGroup
	t.Cleanup(relaying.Wait)
	keys, err := key.Find([]byte("8f3a1c5e7b9d02468ace13579bdf0f1e"))
	check(t, err)
	front, back := listen(t), listen(t)
	owner = newEndpoint(t, keys)
	r, err := owner.Regions.Add(7, memory.Borrow(make([]byte, 64)), access.Read)
	check(t, err)
	check(t, r.Publish("r"))
	owner.Listen(back)

	c, err := net.Dial("tcp", back.Addr().String())
	check(t, err)
	far, _, err := keys.Handshake(t.Context(), c, true)
	check(t, err)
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
		relaying.Go(func() { dialler.relay(far, near, true) })
		listener.relay(near, far, false)
	})
	user = newEndpoint(t, keys)
	s, err = user.Connect(t.Context(), front.Addr().String())
	return s, user, owner, err
}

func TestADiallerHearsWhichEndToUpgrade(t *testing.T) {
	version := func(v int) dialect { return withHello(func(h *wire.Hello) { h.Version = v }) }
	for _, c := range []struct {
		dialler, listener int
		older             string
	}{
		{wire.Version - 1, wire.Version, "dials"},
		{wire.Version + 1, wire.Version, "listens"},
		{wire.Version, wire.Version - 1, "listens"},
		{wire.Version, wire.Version + 1, "dials"},
	} {
		want := fmt.Sprintf("dials speaks protocol version %d, and the one that listens version %d: upgrade Yonder on the node that %s", c.dialler, c.listener, c.older)
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			if _, err := connect(t, version(c.dialler), version(c.listener)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestWhatALaterVersionAddsIsIgnored(t *testing.T) {
	for name, d := range map[string]dialect{
		"paths": withHello(func(h *wire.Hello) { h.Paths = slices.Insert(h.Paths, 0, "later") }),
		"notes": afterEach(record([]byte(`{"id":1,"later":{"a":[1]}}`))),
		"record types": func(n wire.Note) []byte {
			return append(wire.AppendRecord(nil, 200, []byte("\x00not JSON")), plain(n)...)
		},
		"fields": func(n wire.Note) []byte {
			b := bytes.ReplaceAll(n.Marshal(), []byte(`{"`), []byte(`{"later":[1,"a"],"`))
			return record(b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := connect(t, d, d)
			check(t, err)
			found, err := s.Lookup(t.Context(), wire.Lookup{Name: "r"})
			check(t, err)
			if found == nil || found.Region != 7 || found.Size != 64 {
				t.Errorf("the lookup found %+v", found)
			}
			check(t, s.Err())
		})
	}
}

func TestAPeerThatDoesNotProveAnotherKeyIsPutOut(t *testing.T) {
	next, err := key.Find([]byte("d02468ace13579bdf0f1e8f3a1c5e7b9"))
	check(t, err)
	for name, d := range map[string]dialect{
		// The relay has connections of its own, so each proof that it passes on is for another.
		"its proof is for another connection": plain,
		"it sends only heartbeats": func(n wire.Note) []byte {
			if n.Answer != nil && n.Answer.Proofs != nil {
				return nil
			}
			return plain(n)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, dialler, owner, err := connectEndpoints(t, plain, d)
			check(t, err)
			owner.SetKeys(slices.Concat(owner.Ring(), next))
			dialler.SetKeys(next)
			<-s.Done()
			if !errors.Is(s.Err(), errs.ErrUnauthorized) {
				t.Errorf("the session ended with %v", s.Err())
			}
		})
	}
}
