package conformance

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestWrongKeyIsRefused(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		config := p.options(0).config()
		config.Key = pattern(1, 32)
		err := errorOf(open(t, config).Dial(p.ctx, p.owner.addr))
		wantError(t, err, yonder.ErrUnauthorized)
		assert.ErrorSays(t, err, "Config.Key")
		assert.OK(t, p.r.Store(p.ctx, 0, 1))
	})
}

func TestAutomaticKeysWorkInOneHomeAndSayWhyNotBetweenTwo(t *testing.T) {
	t.Setenv("YONDER_KEY", "")
	t.Setenv("YONDER_KEY_FILE", "")
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	owner := open(t, yonder.Config{Listen: "127.0.0.1:0"})
	assert.Must(open(t, yonder.Config{}).Dial(testContext(t), owner.Addr()))(t)

	home := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	err := errorOf(open(t, yonder.Config{}).Dial(testContext(t), owner.Addr()))
	wantError(t, err, yonder.ErrUnauthorized)
	assert.ErrorSays(t, err, `made automatically in "`+home, "the peer's was made automatically", "$YONDER_KEY")
}

func TestStrangersAreTurnedAwayAndPeersCarryOn(t *testing.T) {
	p := suite{}.connect(t, tcpAlloc)
	for _, request := range [][]byte{
		[]byte("GET / HTTP/1.1\r\n\r\n"),
		append([]byte("YNDR"), pattern(1, 100)...),
		append([]byte{0x16, 3, 1, 0, 50}, pattern(2, 100)...),
		pattern(3, 100000),
	} {
		c := assert.Must(net.Dial("tcp", p.owner.addr))(t)
		assert.OK(t, c.SetDeadline(time.Now().Add(5*time.Second))) // Half of the PeerTimeout.
		_, _ = c.Write(request)
		if _, err := io.ReadAll(c); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%.20q was not turned away", request)
		}
		c.Close()
	}
	assert.OK(t, p.r.Store(p.ctx, 0, 1))
	assert.Must(p.node.Dial(p.ctx, p.owner.addr))(t)
}

func TestDialOfAnotherKindOfServerSaysSo(t *testing.T) {
	l := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	go func() {
		if c, err := l.Accept(); err == nil {
			_, _ = io.WriteString(c, "SSH-2.0-\x1b[2J\r\n")
			_, _ = io.Copy(io.Discard, c)
			c.Close()
		}
	}()
	assert.ErrorSays(t, errorOf(open(t, Options{}.config()).Dial(testContext(t), l.Addr().String())), "not a Yonder node")
}

func TestPeersPastTheLimitAreToldSo(t *testing.T) {
	config := Options{Listen: "127.0.0.1:0"}.config()
	config.MaxPeers = 1
	owner, n := open(t, config), open(t, Options{}.config())
	first := assert.Must(n.Dial(testContext(t), owner.Addr()))(t)
	assert.ErrorSays(t, errorOf(n.Dial(testContext(t), owner.Addr())), "limit of 1 peers")
	first.Close()
	assert.Eventually(t, "there is room again", func() bool { return errorOf(n.Dial(testContext(t), owner.Addr())) == nil })
}

func TestAKeyIsRotatedWithNoDialRefusedAndNoPeerLost(t *testing.T) {
	c := newLocalPair(t, "tcp")
	old, next := []byte(testKey), pattern(1, 32)
	for _, step := range []func() error{
		func() error { return c.user.SetKeys(next, old) },
		func() error { return c.owner.SetKeys(old, next) },
		func() error { return c.owner.SetKeys(next) },
		func() error { return c.user.SetKeys(next) },
	} {
		assert.OK(t, step())
		assert.Must(c.user.Dial(c.ctx, c.owner.Addr()))(t)
		assert.OK(t, c.r.Store(c.ctx, 0, 1))
	}
	wantError(t, errorOf(open(t, Options{}.config()).Dial(c.ctx, c.owner.Addr())), yonder.ErrUnauthorized)

	assert.ErrorSays(t, c.owner.SetKeys(old, []byte("short")), "argument 2", "5 bytes")
	assert.ErrorSays(t, c.owner.SetKeys(make([][]byte, 9)...), "1 to 8 keys")
	t.Setenv("YONDER_KEY", testKey)
	assert.ErrorSays(t, c.owner.SetKeys(), "1 to 8 keys")
	assert.ErrorSays(t, c.owner.ReloadKeys(), "Config.Key")
	assert.Must(c.user.Dial(c.ctx, c.owner.Addr()))(t)
}

func TestDroppingAKeyDisconnectsThePeersThatHoldNoOther(t *testing.T) {
	for _, dropper := range []string{"owner", "user"} {
		t.Run(dropper, func(t *testing.T) {
			parallelIfQuick(t)
			c := newLocalPair(t, "tcp")
			old, next := []byte(testKey), pattern(1, 32)
			n := map[string]*yonder.Node{"owner": c.owner, "user": c.user}[dropper]
			assert.OK(t, n.SetKeys(old, next))
			assert.OK(t, c.r.Store(c.ctx, 0, 1))
			assert.OK(t, n.SetKeys(next))
			if err := c.r.Store(c.ctx, 0, 2); !errors.Is(err, yonder.ErrPeerLost) {
				t.Fatalf("a store after SetKeys gave %v", err)
			}
			<-c.peer.Done()
			assert.Equal(t, "the word", c.bytes[0], 1)
			if dropper == "user" {
				wantError(t, c.peer.Err(), yonder.ErrPeerLost, yonder.ErrUnauthorized)
			}
		})
	}
}

func TestANodeWithNoKeyCanBeGivenOne(t *testing.T) {
	owner := open(t, Options{Listen: "127.0.0.1:0"}.config())
	for _, name := range []string{"YONDER_KEY", "YONDER_KEY_FILE", "XDG_CONFIG_HOME", "HOME"} {
		t.Setenv(name, "")
	}
	n := open(t, yonder.Config{})
	assert.ErrorSays(t, errorOf(n.Dial(testContext(t), owner.Addr())), "no key is set")
	assert.OK(t, n.SetKeys([]byte(testKey)))
	assert.Must(n.Dial(testContext(t), owner.Addr()))(t)
}
