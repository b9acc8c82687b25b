package conformance

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func TestTCPIsEncryptedUnlessItStaysOnLoopbackOrBothEndsSayOtherwise(t *testing.T) {
	encrypt, plaintext := Options{Encrypt: true}, Options{Plaintext: true}
	for _, c := range []struct {
		name          string
		mine, theirs  Options
		proxied       bool // Each end sees only loopback, and the proxy might lead anywhere.
		wantEncrypted bool
	}{
		{name: "loopback"},
		{name: "loopback, Encrypt at the dialer", mine: encrypt, wantEncrypted: true},
		{name: "loopback, Encrypt at the owner", theirs: encrypt, wantEncrypted: true},
		{name: "loopback, Encrypt against Plaintext", mine: plaintext, theirs: encrypt, wantEncrypted: true},
		{name: "proxied", proxied: true, wantEncrypted: true},
		{name: "proxied, Plaintext at the dialer", mine: plaintext, proxied: true, wantEncrypted: true},
		{name: "proxied, Plaintext at the owner", theirs: plaintext, proxied: true, wantEncrypted: true},
		{name: "proxied, Plaintext at both", mine: plaintext, theirs: plaintext, proxied: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallelIfQuick(t)
			c.mine.Transports = []string{"tcp"}
			c.mine.Stripes, c.theirs.Stripes = 2, 2
			p := &pair{route: route{memory: "alloc", stripes: 2}, t: t, ctx: testContext(t), owner: start(t, c.theirs), node: open(t, c.mine.config())}
			p.peer = assert.Must(p.node.Dial(p.ctx, p.owner.addr))(t)
			p.r = p.publish("r", 4*mib, all)
			if c.proxied {
				assert.Equal(t, "the text was on the wire", proxySeesPlaintext(p), !c.wantEncrypted)
			}
			path := p.r.Path()
			assert.Equal(t, "Path.Encrypted", path.Encrypted, c.wantEncrypted)
			assert.Equal(t, "the path is on connections of its own", path.Device, "")
			told := slices.ContainsFunc(path.Refusals, func(r yonder.Refusal) bool { return r.ID == "plaintext-one-sided" })
			assert.Equal(t, "the path says why Plaintext has no effect", told, c.mine.Plaintext && c.wantEncrypted)
		})
	}
}

// proxySeesPlaintext sends a text through a proxy on every lane, both ways, and reports whether the proxy saw it.
func proxySeesPlaintext(p *pair) bool {
	secret := []byte("the plans for tomorrow, in full.")
	network := p.redialViaProxy()
	p.openStripes()
	network.watch(secret)
	for _, src := range [][]byte{secret, bytes.Repeat(secret, 4*mib/len(secret))} {
		dst := make([]byte, len(src))
		assert.OK(p.t, errors.Join(p.r.Write(p.ctx, src, 0), p.r.Read(p.ctx, dst, 0), p.peer.Send(p.ctx, src[:min(len(src), mib)])))
		sameBytes(p.t, "what was read", dst, src)
	}
	return network.saw()
}

func TestEncryptKeepsSharedMemory(t *testing.T) {
	owner := start(t, Options{Encrypt: true})
	owner.publish("r", "alloc", 4096)
	r := dialRegion(t, open(t, Options{}.config()), owner.addr, "r")
	assert.Equal(t, "the rung", r.Path().Rung(all), yonder.Direct)
}

func TestThePlaintextVariableAcceptsCommonSpellings(t *testing.T) {
	owner := open(t, Options{Listen: "127.0.0.1:0", Transports: []string{"tcp"}, Plaintext: true}.config())
	region := assert.Must(owner.Alloc(8, all))(t)
	network := startProxy(t, "tcp", owner.Addr())
	for value, clear := range map[string]bool{"1": true, "True\r\n": true, `"yes"`: true, "": false, "0": false, " OFF": false} {
		t.Setenv("YONDER_PLAINTEXT", value)
		peer := assert.Must(open(t, Options{}.config()).Dial(testContext(t), network.addr()))(t)
		assert.Equal(t, "encrypted, with "+value, assert.Must(peer.Attach(testContext(t), region.Handle()))(t).Path().Encrypted, !clear)
	}
	assert.ErrorSays(t, errorOf(yonder.Open(Options{Encrypt: true, Plaintext: true}.config())), "only one of Encrypt and Plaintext")
}

// alterFirstData returns a hook for tamper, with which alter changes the first bytes that a data connection carries in one direction.
func alterFirstData(replies bool, alter func([]byte) []byte) func(int, bool, []byte) []byte {
	done := false
	return func(conn int, reply bool, b []byte) []byte {
		if done || !dataConnections.has(conn, reply) || reply != replies {
			return b
		}
		done = true
		return alter(b)
	}
}

func flipInTheMiddle(b []byte) []byte {
	b[len(b)/2] ^= 1
	return b
}

func TestAlteredBytesEndTheSessionAndReachNoMemory(t *testing.T) {
	parallelIfQuick(t)
	for _, size := range []int{8, 20000, mib} {
		p := suite{size: mib}.connect(t, tcpAlloc)
		p.owner.poke(0, filled(1, size))
		for _, read := range []bool{true, false} {
			p.redialViaProxy().tamper(alterFirstData(read, flipInTheMiddle))
			buf := filled(2, size)
			if read {
				err := p.r.Read(p.ctx, buf, 0)
				wantError(t, err, yonder.ErrPeerLost)
				assert.ErrorSays(t, err, "fail authentication")
			} else {
				wantError(t, p.r.Write(p.ctx, buf, 0), yonder.ErrPeerLost, yonder.ErrUncertain)
				buf = p.owner.peek(0, size)
			}
			assert.Equal(t, "bytes that are neither old nor new", size-bytes.Count(buf, []byte{1})-bytes.Count(buf, []byte{2}), 0)
		}
	}
}

func TestAReplayedRequestIsNotAppliedAgain(t *testing.T) {
	parallelIfQuick(t)
	p := suite{}.connect(t, tcpAlloc)
	p.redialViaProxy().tamper(alterFirstData(false, func(b []byte) []byte { return slices.Concat(b, b) }))
	_, _ = p.r.FetchAdd(p.ctx, 0, 1) // The session may end before it is applied at all.
	select {
	case <-p.peer.Done():
	case <-p.ctx.Done():
		t.Fatal("the session went on")
	}
	assert.Equal(t, "it was applied twice", p.owner.peek(0, 1)[0] > 1, false)
}

func TestALinkThatNeedsLongerThanTheTimeoutForARecordIsNotLost(t *testing.T) {
	long.Only(t)
	const size, piece = 60000, 2000
	p := suite{size: size, peerTimeout: timeout}.connect(t, tcpAlloc)
	p.redialViaProxy().slow(piece, 2*timeout*piece/size)
	src, dst := pattern(1, size), make([]byte, size)
	assert.OK(t, p.r.Write(p.ctx, src, 0))
	assert.OK(t, p.r.Read(p.ctx, dst, 0))
	sameBytes(t, "what was read", dst, src)
}
