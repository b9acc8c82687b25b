package fabric

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A process that thaws finds its peer's connection waiting, and word that the pipe has been given up.
func TestAnEndThatIsShutWhileItsPeerConnectsLeavesNoSocket(t *testing.T) {
	library, err := ofi.Load()
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("this machine has no libfabric:", err)
	}
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ok(err)
	descriptors := func() int {
		all, err := os.ReadDir("/proc/self/fd")
		ok(err)
		return len(all)
	}
	for _, provider := range []string{"tcp", "tcp;ofi_rxm"} {
		h := &hub{choice: (&node{System: Here}).find(library, provider, netip.MustParseAddr("127.0.0.1"))[0]}
		r := &rail{info: h.choice.rails[0]}
		r.Domain, err = library.Open(r.info)
		ok(err)
		defer r.Close()
		open := func() *end {
			e, err := h.openEndpoint(r, depth, depth, false)
			ok(err)
			return &end{endpoint: e, pipe: &pipe{peer: &peer{hub: h}, trying: true}}
		}
		open().shut(nil) // Go and the domain keep what they first need.
		before := descriptors()
		for range 3 {
			caller, called := open(), open()
			far, err := caller.Insert(called.Name())
			ok(err)
			for range 30 {
				_ = caller.Inject([]byte{1}, far)
				_, _ = caller.Poll(h.completions[:])
				time.Sleep(time.Millisecond)
			}
			called.shut(nil)
			caller.shut(nil)
		}
		if after := descriptors(); after > before {
			t.Errorf("%s has left %d descriptors open", provider, after-before)
		}
	}
}
