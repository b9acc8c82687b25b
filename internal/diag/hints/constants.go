package hints

import (
	"fmt"
	"iter"
	"strings"
)

// A constantSet holds the constants that one kind of field takes.
type constantSet struct {
	prefix string   // the part of each name that its short form leaves out
	bits   bool     // the constants are flags, to be combined with |
	names  []string // the names without FI_, indexed by value, or for flags by bit number
}

// The tests compare these with libfabric's headers, and with what the library prints.
var (
	capabilities = &constantSet{"", true, []string{
		1: "MSG", "RMA", "TAGGED", "ATOMIC", "MULTICAST", "COLLECTIVE", 8: "READ", "WRITE", "RECV", "SEND", "REMOTE_READ", "REMOTE_WRITE",
		16: "MULTI_RECV", "REMOTE_CQ_DATA", 20: "TRIGGER", "FENCE", 41: "AV_USER_ID", 43: "PEER", 47: "HMEM", "VARIABLE_MSG", "RMA_PMEM",
		"SOURCE_ERR", "LOCAL_COMM", "REMOTE_COMM", "SHARED_AV", 56: "RMA_EVENT", "SOURCE", "NAMED_RX_CTX", "DIRECTED_RECV",
	}}
	modes = &constantSet{"", true, []string{
		51: "BUFFERED_RECV", "CONTEXT2", "RESTRICTED_COMP", "NOTIFY_FLAGS_ONLY", "LOCAL_MR", "RX_CQ_DATA", "ASYNC_IOV", "MSG_PREFIX", "CONTEXT",
	}}
	mrModes = &constantSet{"MR_", true, []string{
		"MR_BASIC", "MR_SCALABLE", "MR_LOCAL", "MR_RAW", "MR_VIRT_ADDR", "MR_ALLOCATED", "MR_PROV_KEY", "MR_MMU_NOTIFY", "MR_RMA_EVENT",
		"MR_ENDPOINT", "MR_HMEM", "MR_COLLECTIVE",
	}}
	operationFlags = &constantSet{"", true, []string{
		5: "MULTICAST", 16: "MULTI_RECV", "REMOTE_CQ_DATA", "MORE", 21: "FENCE", 24: "COMPLETION", "INJECT", "INJECT_COMPLETE",
		"TRANSMIT_COMPLETE", "DELIVERY_COMPLETE", 30: "COMMIT_COMPLETE", "MATCH_COMPLETE",
	}}
	orders = &constantSet{"ORDER_", true, []string{
		"ORDER_RAR", "ORDER_RAW", "ORDER_RAS", "ORDER_WAR", "ORDER_WAW", "ORDER_WAS", "ORDER_SAR", "ORDER_SAW", "ORDER_SAS", 16: "ORDER_DATA",
		32: "ORDER_RMA_RAR", "ORDER_RMA_RAW", "ORDER_RMA_WAR", "ORDER_RMA_WAW", "ORDER_ATOMIC_RAR", "ORDER_ATOMIC_RAW", "ORDER_ATOMIC_WAR", "ORDER_ATOMIC_WAW",
	}}
	endpointTypes = &constantSet{"EP_", false, []string{"EP_UNSPEC", "EP_MSG", "EP_DGRAM", "EP_RDM", "EP_SOCK_STREAM", "EP_SOCK_DGRAM"}}
	protocols     = &constantSet{"PROTO_", false, []string{
		"PROTO_UNSPEC", "PROTO_RDMA_CM_IB_RC", "PROTO_IWARP", "PROTO_IB_UD", "PROTO_PSMX", "PROTO_UDP", "PROTO_SOCK_TCP", "PROTO_MXM",
		"PROTO_IWARP_RDM", "PROTO_IB_RDM", "PROTO_GNI", "PROTO_RXM", "PROTO_RXD", "PROTO_MLX", "PROTO_NETWORKDIRECT", "PROTO_PSMX2", "PROTO_SHM",
		"PROTO_MRAIL", "PROTO_RSTREAM", "PROTO_RDMA_CM_IB_XRC", "PROTO_EFA", "PROTO_PSMX3", "PROTO_RXM_TCP", "PROTO_OPX", "PROTO_CXI", "PROTO_XNET",
		27: "PROTO_UCX", "PROTO_SM2", "PROTO_CXI_RNR", "PROTO_LPP", "PROTO_LNX",
	}}
	addressFormats = &constantSet{"ADDR_", false, []string{
		"FORMAT_UNSPEC", "SOCKADDR", "SOCKADDR_IN", "SOCKADDR_IN6", "SOCKADDR_IB", "ADDR_PSMX", "ADDR_GNI", "ADDR_BGQ", "ADDR_MLX", "ADDR_STR",
		"ADDR_PSMX2", "ADDR_IB_UD", "ADDR_EFA", "ADDR_PSMX3", "ADDR_OPX", "ADDR_CXI", "ADDR_UCX", "SOCKADDR_IP",
	}}
	progressModels = &constantSet{"PROGRESS_", false, []string{"PROGRESS_UNSPEC", "PROGRESS_AUTO", "PROGRESS_MANUAL", "PROGRESS_CONTROL_UNIFIED"}}
	threadModels   = &constantSet{"THREAD_", false, []string{"THREAD_UNSPEC", "THREAD_SAFE", "THREAD_FID", "THREAD_DOMAIN", "THREAD_COMPLETION", "THREAD_ENDPOINT"}}
	resourceModels = &constantSet{"RM_", false, []string{"RM_UNSPEC", "RM_DISABLED", "RM_ENABLED"}}
	vectorTypes    = &constantSet{"AV_", false, []string{"AV_UNSPEC", "AV_MAP", "AV_TABLE"}}
	contextCounts  = &constantSet{}
)

// Values that the package acts on.
const (
	mrBasic       = 1 << 0
	mrScalable    = 1 << 1
	localMR       = 1 << 55
	connected     = 1  // FI_EP_MSG
	datagrams     = 2  // FI_EP_DGRAM
	protocolXRC   = 19 // FI_PROTO_RDMA_CM_IB_XRC
	sharedContext = 1<<64 - 1
)

type constant struct {
	name  string
	value uint64
}

// aliases holds the constants that do not fit in a list of names: second names, and values such as 0 or several bits.
var aliases = map[*constantSet][]constant{
	capabilities:  {{"ATOMICS", 1 << 4}, {"TRANSMIT", 1 << 11}},
	mrModes:       {{"MR_UNSPEC", 0}},
	orders:        {{"ORDER_NONE", 0}, {"ORDER_STRICT", 0x1ff}},
	contextCounts: {{"SHARED_CONTEXT", sharedContext}},
}

// all yields the names and their values. A nil set has none.
func (v *constantSet) all() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		if v == nil {
			return
		}
		for i, name := range v.names {
			value := uint64(i)
			if v.bits {
				value = 1 << i
			}
			if name != "" && !yield(name, value) {
				return
			}
		}
		for _, c := range aliases[v] {
			if !yield(c.name, c.value) {
				return
			}
		}
	}
}

// value looks up an upper-case name, with or without FI_. With short, the name may also lack the prefix.
func (v *constantSet) value(word string, short bool) (uint64, bool) {
	for name, value := range v.all() {
		if name == strings.TrimPrefix(word, "FI_") || short && name == v.prefix+word {
			return value, true
		}
	}
	return 0, false
}

// format returns a value as a C program would write it.
func (v *constantSet) format(value uint64) string {
	for name, candidate := range v.all() {
		if candidate == value {
			return "FI_" + name
		}
	}
	if v != nil && v.bits {
		return fmt.Sprintf("%#x", value)
	}
	return fmt.Sprint(value)
}
