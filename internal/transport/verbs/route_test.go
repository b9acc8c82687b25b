package verbs

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// offer reads endpoints such as "mlx5_0 roce-v2 10.0.0.1/24". The digit that ends a name is its NUMA node.
func offer(lines ...string) (mine []endpoint, theirs []wire.Endpoint) {
	for _, line := range lines {
		f := strings.Fields(line)
		e := wire.Endpoint{
			Device: f[0], Port: 1, Type: f[1], Address: netip.MustParsePrefix(f[2]), MTU: 4096, Gbps: 100,
			NUMA: int(f[0][len(f[0])-1] - '0'), Software: strings.HasPrefix(f[0], "rxe"),
		}
		mine, theirs = append(mine, endpoint{Endpoint: e, device: &device{attr: new(ibv.DeviceAttr)}}), append(theirs, e)
	}
	return mine, theirs
}

func TestTheLikeliestRouteComesFirstOnEachRail(t *testing.T) {
	for name, c := range map[string]struct {
		here, there []string
		want        string // places in the offers
	}{
		"the usual table of GIDs": {
			[]string{"a0 roce-v1 fe80::1/64", "a0 roce-v2 fe80::1/64", "a0 roce-v1 10.0.0.1/24", "a0 roce-v2 10.0.0.1/24"},
			[]string{"a0 roce-v2 10.0.0.2/24", "a0 roce-v2 fe80::2/64", "a0 roce-v1 10.0.0.2/24"}, "3-0",
		},
		"a routed address before a link-local one": {
			[]string{"a0 roce-v2 fe80::1/64", "a0 roce-v2 10.0.0.1/24"}, []string{"a0 roce-v2 fe80::2/64", "a0 roce-v2 10.9.0.2/24"}, "1-1",
		},
		"rails by subnet, whatever their names": {
			[]string{"a1 roce-v2 10.0.0.1/24", "b1 roce-v2 10.1.0.1/24"}, []string{"a1 roce-v2 10.1.0.2/24", "b1 roce-v2 10.0.0.2/24"}, "0-1 1-0",
		},
		"InfiniBand by name, the near adapter first": {
			[]string{"a0 infiniband fe80::1/64", "a1 infiniband fe80::2/64"}, []string{"a0 infiniband fe80::3/64", "a1 infiniband fe80::4/64"}, "1-1 0-0",
		},
		"hardware before software": {
			[]string{"rxe1 roce-v2 10.0.0.1/24", "a0 iwarp 10.1.0.1/24"}, []string{"rxe1 roce-v2 10.0.0.2/24", "a0 iwarp 10.2.0.2/24"}, "1-1 0-0",
		},
		"nothing in common": {[]string{"a0 roce-v2 10.0.0.1/24"}, []string{"a0 roce-v2 fd00::2/64", "a0 roce-v1 10.0.0.2/24", "b0 iwarp 10.0.0.3/24"}, ""},
	} {
		here, _ := offer(c.here...)
		_, there := offer(c.there...)
		var got []string
		for _, r := range rails(routes(here, there, 1), nil) {
			got = append(got, fmt.Sprint(r.from, "-", r.to))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestAFarRailGetsOnlyWhatTheNearOneCannotKeepUpWith(t *testing.T) {
	local := &region.Region{Memory: memory.Borrow(make([]byte, 8))}
	for _, end := range []string{"the owner's", "this"} {
		here, there := offer("a0 infiniband fe80::1/64", "b0 infiniband fe80::2/64")
		k := &key{byDevice: map[string]wire.Key{"a0": {Serves: access.All}, "b0": {Serves: access.All}}}
		j := &job{Batch: &transport.Batch{Kind: wire.Write}, key: k, total: 1 << 30}
		if end == "this" {
			j.home = local
			if local.Memory.NUMA() < 0 {
				t.Skip("the kernel does not say where memory is")
			}
			here[0].NUMA, here[1].NUMA = local.Memory.NUMA()+1, local.Memory.NUMA()
		} else {
			there[0].NUMA = 1
		}
		p := &peer{}
		for i := range here {
			p.bulk = append(p.bulk, &pipe{queuePair: &queuePair{device: here[i].device}, route: route{here: here[i], there: there[i]}})
		}
		var got []int
		for range 5 {
			s := p.pick(j, nil)
			s.bytes += maxPiece
			got = append(got, slices.Index(p.bulk, s))
		}
		if want := []int{1, 1, 0, 1, 0}; !slices.Equal(got, want) {
			t.Errorf("with the first rail far from %s memory, pieces took %v and not %v", end, got, want)
		}
	}
}

func TestIWARPFindsItsInterfaceWhereTheKernelNamesNone(t *testing.T) {
	links := []net.Interface{{Index: 1 << 30, Name: "other"}, {Index: 1<<30 + 1, Name: "mine", HardwareAddr: []byte{2, 0, 0, 0, 0, 7}}}
	entry := ibv.GIDEntry{GID: [16]byte{2, 0, 0, 0, 0, 7}}
	if got := (&device{iwarp: true}).link(entry, links); got != &links[1] {
		t.Errorf("on iWARP: got %v", got)
	}
	if got := new(device).link(entry, links); got != nil {
		t.Errorf("on InfiniBand: got %v", got)
	}
}

func TestStockNeverLendsAUnitTwiceAndFindsAnyGap(t *testing.T) {
	const slots, slot = 3, 4096
	random, s := rand.New(rand.NewPCG(1, 2)), newStock(0, slots, slot)
	var lent []extent
	for range 20000 {
		if i := random.IntN(2*len(lent) + 1); i < len(lent) {
			s.slots[lent[i].slot] &^= lent[i].units
			lent = slices.Delete(lent, i, i+1)
			continue
		}
		n, before := 1+random.IntN(slot>>random.IntN(6)), slices.Clone(s.slots)
		need := strings.Repeat("0", (n+s.unit-1)/s.unit)
		e, ok := s.take(n)
		if fits := strings.Contains(fmt.Sprintf("%064b", before), need); ok != fits {
			t.Fatalf("%d bytes in %064b: got %v", n, before, ok)
		}
		if !ok {
			continue
		}
		lent = append(lent, e)
		if before[e.slot]&e.units != 0 || len(strings.Trim(fmt.Sprintf("%b", e.units), "0")) != len(need) {
			t.Fatalf("%d bytes in %064b: got %064b", n, before, e)
		}
	}
}
