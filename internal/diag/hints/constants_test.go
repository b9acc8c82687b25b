package hints

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// A name is checked against the headers unless it came after 1.17, or has left them in 2.0.
func TestNamesMatchTheHeaders(t *testing.T) {
	compile := func(c string) ([]byte, error) {
		cmd := exec.Command("cc", "-fsyntax-only", "-w", "-xc", "-")
		cmd.Stdin = strings.NewReader("#include <rdma/fabric.h>\n#if FI_MAJOR_VERSION == 1\n" + c + "#endif\n")
		return cmd.CombinedOutput()
	}
	if out, err := compile(""); err != nil {
		testenv.Need(t, "cc and libfabric's headers", fmt.Errorf("%w\n%s", err, out))
	}
	newer := strings.Fields("PROTO_UCX PROTO_SM2 PROTO_CXI_RNR PROTO_LPP PROTO_LNX ADDR_UCX SOCKADDR_IP PROGRESS_CONTROL_UNIFIED")
	var c strings.Builder
	assert := func(name string, value uint64) {
		if !slices.Contains(newer, name) {
			fmt.Fprintf(&c, "_Static_assert(FI_%s == %dULL, \"%[1]s\");\n", name, value)
		}
	}
	for _, f := range fields {
		for name, value := range f.constants.all() {
			assert(name, value)
		}
	}
	for _, k := range []constant{
		{"MR_BASIC", mrBasic}, {"MR_SCALABLE", mrScalable}, {"LOCAL_MR", localMR}, {"EP_MSG", connected}, {"EP_DGRAM", datagrams},
		{"PROTO_RDMA_CM_IB_XRC", protocolXRC},
	} {
		assert(k.name, k.value)
	}
	if out, err := compile(c.String()); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// The library prints the names that its version has, even where its headers are not installed.
func TestNamesMatchWhatTheLibraryPrints(t *testing.T) {
	realLibrary(t)
	var toString dl.Func
	if err := dl.Load("libfabric.so.1", map[string]*dl.Func{"fi_tostr": &toString}); err != nil {
		t.Fatal(err)
	}
	// The numbers are those of enum fi_type.
	for v, kind := range map[*constantSet]uintptr{
		endpointTypes: 1, capabilities: 2, operationFlags: 3, addressFormats: 4, threadModels: 10, progressModels: 11,
		protocols: 12, orders: 13, modes: 14, vectorTypes: 15, mrModes: 21,
	} {
		agreed := 0
		for _, value := range v.all() {
			printed := unix.BytePtrToString(dl.At[byte](toString.Call(uintptr(unsafe.Pointer(&value)), kind, 0, 0, 0)))
			if printed == v.format(value) {
				agreed++
			} else if strings.HasPrefix(printed, "FI_") && !strings.Contains(printed, ",") && value != 0 {
				t.Errorf("%s is %s to the library", v.format(value), printed)
			}
		}
		if agreed < 3 {
			t.Errorf("the library prints only %d of %q", agreed, v.names)
		}
	}
}
