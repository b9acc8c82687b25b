package hints

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// realLibrary is the one that $LD_LIBRARY_PATH chooses.
func realLibrary(t *testing.T) ofi.Library {
	library, err := ofi.Load()
	testenv.Need(t, "libfabric", err)
	return library
}

func TestTheLibraryConfirmsEveryVerdict(t *testing.T) {
	s := newProber(realLibrary(t))
	choices := strings.Fields(`msg rma tagged atomic fence trigger directed_recv source hmem remote_comm multi_recv rdm|ep=msg|dgram
		provider=tcp|provider=shm|rxm|rxd domain=lo context mr=local mr=virt_addr|mr=basic|mr=scalable progress=auto|manual safe sas waw
		order=raw stx srx inject=128|inject=100000 api=1.4|api=1.9|api=9.9 sockaddr_in|addr_str delivery_complete cq_data_size=8`)
	random := rand.New(rand.NewPCG(1, 2))
	for range long.Choose(10, 60) {
		var words []string
		for _, i := range random.Perm(len(choices))[:1+random.IntN(7)] {
			either := strings.Split(choices[i], "|")
			words = append(words, either[random.IntN(len(either))])
		}
		hints := parse(t, strings.Join(words, ","))
		for _, v := range s.verdicts(hints) {
			matches := func(some Hints) bool { return len(s.endpoints(v.DomainID, some)) > 0 }
			if v.Matches != (v.Reason() == "") || !matches(hints.without(v.Drop...).with(v.Add...)) {
				t.Errorf("%v: the advice does not give a match: %+v", hints, v)
			}
			for _, set := range v.Conflicts {
				if matches(set) || matches(withAllModes(set)) {
					t.Errorf("%v: %v does not rule out %v", hints, set, v.DomainID)
				}
			}
			for size := 1; len(v.Conflicts) > 0 && size < len(v.Conflicts[0]); size++ {
				for set := range subsets(hints, size) {
					if !matches(withAllModes(set)) {
						t.Errorf("%v: %v rules out %v, and is smaller than %v", hints, set, v.DomainID, v.Conflicts[0])
					}
				}
			}
		}
	}
	if s.err != nil {
		t.Error(s.err)
	}
}

func TestTheSmallestConflictComesFirst(t *testing.T) {
	all := parse(t, "msg,rma,tagged,atomic,read,write")
	for want, forbidden := range map[string][]string{
		"[FI_RMA, FI_WRITE]":                              {"rma,write"},
		"[FI_MSG, FI_WRITE]":                              {"tagged,atomic,read,write", "msg,write"},
		"[FI_WRITE FI_MSG, FI_RMA]":                       {"msg,rma", "write"},
		"[FI_MSG, FI_RMA, FI_WRITE]":                      {"tagged,atomic,read,write", "msg,rma,write"},
		"[FI_MSG, FI_RMA, FI_TAGGED, FI_ATOMIC, FI_READ]": {"msg,rma,tagged,atomic,read"},
		"[FI_READ, FI_WRITE]":                             {"tagged,atomic,read", "read,write", "msg,rma,write"},
	} {
		passes := predicate(func(some Hints) bool {
			return !slices.ContainsFunc(forbidden, func(set string) bool { return len(parse(t, set).without(some...)) == 0 })
		})
		if got := fmt.Sprint(passes.conflicts(passes.largest(all), all)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// An adapter stands in for verbs on a device that has XRC, as fi_verbs(7) describes it.
type adapter struct {
	ofi.Library
	noAddress, rxmShares bool
}

func (adapter) Version() string { return "2.6" }

func (a adapter) Find(h ofi.Hints) (found []ofi.Info, err error) {
	if h.Providers {
		return []ofi.Info{{Provider: "verbs"}, {Provider: "ofi_rxm"}}, nil
	}
	add := func(provider, domain string, kind int32, allowed bool) {
		if allowed && strings.Contains(provider, h.Provider) && (h.Type == 0 || h.Type == kind) && h.Caps&^ofi.RMA == 0 {
			found = append(found, ofi.Info{Provider: provider, Domain: domain, Type: kind})
		}
	}
	add("verbs", "mlx5_0", connected, !a.noAddress && h.Protocol == 0)
	add("verbs", "mlx5_0-xrc", connected, !a.noAddress && h.Rx.Count == sharedContext)
	add("verbs", "mlx5_0-dgram", datagrams, h.Protocol == 0)
	add("verbs;ofi_rxm", "mlx5_0", ofi.RDM, !a.noAddress && h.Protocol == 0)
	add("verbs;ofi_rxm", "mlx5_0-xrc", ofi.RDM, a.rxmShares && h.Protocol == 0)
	if found == nil {
		return nil, ofi.ErrNoData
	}
	return found, nil
}

func TestTheRealCauseLeads(t *testing.T) {
	t.Setenv("FI_PROVIDER", "")
	infiniBand := func(device string, more ...string) host.Machine {
		tree := fstest.MapFS{"sys/class/infiniband/" + device + "/ports/1/state": {Data: []byte("4: ACTIVE\n")}}
		for _, link := range more {
			tree["sys/class/infiniband/"+device+"/device/net/"+link+"/dev_port"] = &fstest.MapFile{Data: []byte("0\n")}
		}
		return host.Machine{FS: tree}
	}
	usual := infiniBand("mlx5_0", "lo") // which has an address
	for _, c := range []struct {
		library     adapter
		machine     host.Machine
		hints, want string
	}{
		{adapter{}, usual, "xrc", `^true \[\]`},
		{adapter{rxmShares: true}, usual, "xrc,rxm", `^true \[\]`},
		{adapter{}, usual, "xrc,rxm", `^false \[fi-xrc-unavailable.*fix: set FI_OFI_RXM_USE_SRX=1`},
		{adapter{}, usual, "FI_PROTO_RDMA_CM_IB_XRC", `^false \[fi-hints-no-match.*fix: add ep_attr->rx_ctx_cnt=FI_SHARED_CONTEXT`},
		{adapter{noAddress: true}, infiniBand("mlx5_0"), "provider=verbs,ep=msg", `^false \[rdma-netdev-no-ip[^\[]*modprobe ib_ipoib[^)]*\)\]`},
		{adapter{noAddress: true}, infiniBand("mlx5_0", "absent0"), "rdm", `^false \[rdma-netdev-no-ip.*interface absent0.*fi-hints-no-match`},
		{adapter{noAddress: true}, infiniBand("mlx5_0"), "dgram", `^true \[\]`},
		{adapter{}, infiniBand("mlx5_0", "absent0", "lo"), "rdm", `^true \[\]`},
		{adapter{}, infiniBand("mlx5_1"), "provider=verbs,tagged", `^false \[fi-hints-no-match.*drop FI_TAGGED.*rdma-netdev-no-ip`},
	} {
		r, err := explain(c.library, c.machine, parse(t, c.hints))
		if got := fmt.Sprint(r.Matches, r.Findings); err != nil || !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s: got %s, %v, want %s", c.hints, got, err, c.want)
		}
	}
}
