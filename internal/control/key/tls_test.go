package key

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// An end is one side's result of a handshake.
type end struct {
	conn *tls.Conn
	err  error
}

// handshake uses sockets, since a net.Pipe has no room for an alert that crosses the peer's data.
func handshake(t *testing.T, dialer, listener Ring) (near, far end) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	l := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	dialed := assert.Must(net.Dial("tcp", l.Addr().String()))(t)
	defer dialed.Close()
	accepted := assert.Must(l.Accept())(t)
	defer accepted.Close()
	var listening sync.WaitGroup
	listening.Go(func() { far.conn, _, far.err = listener.Handshake(ctx, accepted, false) })
	near.conn, _, near.err = dialer.Handshake(ctx, dialed, true)
	listening.Wait()
	return near, far
}

func TestAKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	isolate(t)
	clean := firstKey(t, []byte(secret))
	wide := strings.Join(strings.Split(secret+"\r\n", ""), "\x00")
	for name, content := range map[string]string{
		"CRLF":     secret + "\r\n",
		"BOM":      "\ufeff" + secret + "\n",
		"UTF-16LE": "\xff\xfe" + wide + "\x00",
		"UTF-16BE": "\xfe\xff\x00" + wide,
		"quotes":   `"` + secret + "\" \r\n",
		"wrapped":  secret[:20] + "\n" + secret[20:] + "\n",
	} {
		useKeyFile(t, content)
		near, far := handshake(t, Ring{firstKey(t, nil)}, Ring{clean})
		assert.Equal(t, name, errors.Join(near.err, far.err), nil)
	}
}

func TestRingsConnectIfTheyShareAnyKey(t *testing.T) {
	ring := func(names string) (r Ring) {
		for _, name := range names {
			r = append(r, firstKey(t, []byte(secret+string(name))))
		}
		return r
	}
	for _, c := range [][2]string{{"ab", "b"}, {"b", "ab"}, {"ab", "ba"}, {"abc", "dec"}, {"a", "b"}, {"ab", "cd"}} {
		near, far := handshake(t, ring(c[0]), ring(c[1]))
		if shared := strings.ContainsAny(c[0], c[1]); (near.err == nil) != shared || (far.err == nil) != shared {
			t.Errorf("%s dials %s: got %v, and at the listener %v", c[0], c[1], near.err, far.err)
		}
	}
}

func TestTheWrongKeyErrorSaysWhichWasMadeAutomatically(t *testing.T) {
	isolate(t)
	theirs := firstKey(t, nil)
	path := isolate(t)
	mine, given := firstKey(t, nil), firstKey(t, []byte(secret))
	for _, c := range []struct {
		dialer, listener Key
		want             string
	}{
		{mine, theirs, `was made automatically in "` + path + `", and the peer's was made automatically`},
		{mine, given, `was made automatically in "` + path + `", and the peer's is another`},
		{given, theirs, "is from Config.Key, and the peer's was made automatically"},
		{given, firstKey(t, []byte(secret+"2")), "is from Config.Key, and the peer's is another"},
	} {
		near, _ := handshake(t, Ring{c.dialer}, Ring{c.listener})
		assert.ErrorIs(t, near.err, errs.ErrUnauthorized)
		assert.ErrorSays(t, near.err, c.want)
	}
}

func TestAProofHoldsForOneNodeAtOneEndOfOneConnection(t *testing.T) {
	ring := Ring{firstKey(t, []byte(secret))}
	near, far := handshake(t, ring, ring)
	_, elsewhere := handshake(t, ring, ring)
	node, other := NewIdentity(), NewIdentity()
	proof := node.Prove(near.conn, true)
	assert.Equal(t, "as it was given", Proves(proof, node.ID(), far.conn, true), true)
	assert.Equal(t, "for another node", Proves(proof, other.ID(), far.conn, true), false)
	assert.Equal(t, "sent back", Proves(proof, node.ID(), near.conn, false), false)
	assert.Equal(t, "on another connection", Proves(proof, node.ID(), elsewhere.conn, true), false)
	assert.Equal(t, "cut short", Proves(proof[:40], node.ID(), far.conn, true), false)
	assert.Equal(t, "empty", Proves(nil, node.ID(), far.conn, true), false)
}
