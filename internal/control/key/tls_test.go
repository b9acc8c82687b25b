package key

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// handshake uses sockets, since a net.Pipe has no room for an alert that crosses the peer's data.
func handshake(t *testing.T, dialer, listener Ring) (dialErr, listenErr error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	l := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	near := assert.Must(net.Dial("tcp", l.Addr().String()))(t)
	defer near.Close()
	far := assert.Must(l.Accept())(t)
	defer far.Close()
	listened := make(chan error)
	go func() {
		_, _, err := listener.Handshake(ctx, far, false)
		listened <- err
	}()
	_, _, dialErr = dialer.Handshake(ctx, near, true)
	return dialErr, <-listened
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
		t.Run(name, func(t *testing.T) { assert.OK(t, errors.Join(handshake(t, Ring{firstKey(t, nil)}, Ring{clean}))) })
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
		dialErr, listenErr := handshake(t, ring(c[0]), ring(c[1]))
		if shared := strings.ContainsAny(c[0], c[1]); (dialErr == nil) != shared || (listenErr == nil) != shared {
			t.Errorf("%s dials %s: got %v, and at the listener %v", c[0], c[1], dialErr, listenErr)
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
		err, _ := handshake(t, Ring{c.dialer}, Ring{c.listener})
		assert.ErrorIs(t, err, errs.ErrUnauthorized)
		assert.ErrorSays(t, err, c.want)
	}
}
