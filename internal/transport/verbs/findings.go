package verbs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// fixes has the way out of the findings that only this package makes.
var fixes = map[string]string{
	"verbs-library-missing":  "install rdma-core's libraries (libibverbs1 and librdmacm1 on Debian), and build without the tag static",
	"rdma-unreachable":       "check that the two ports are on one fabric and that nothing filters it (UDP port 4791 for RoCE); `yonder info` shows the addresses",
	"rdma-link-mismatch":     "connect both hosts to one kind of fabric",
	"rdma-device-failed":     "look in dmesg for the driver's reason, and restart the program once the device is back",
	"nic-atomics":            "none is needed: the owner's engine passes them to that adapter",
	"nic-atomics-not-global": "give the region the option NICAtomics if its owner does not use sync/atomic on it",
	"nic-no-shared-receive":  "none: reads and writes are native, and the rest goes through the control connection",
}

func found(id, format string, args ...any) diag.Finding {
	return transport.Found(fixes, id, fmt.Sprintf(format, args...))
}

// label names the device to a reader at either end.
func (d *device) label() string { return d.name + " on " + d.hostName }

// explain gives the finding of a call that may have failed for want of memory to pin.
func (d *device) explain(err error) diag.Finding {
	limit, pinned, limited := host.This.Memlock()
	switch {
	case limited && (errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM)):
		return found("memlock-limit", "%s: %v; the process may pin %d KiB, and has pinned %d", d.label(), err, limit>>10, pinned>>10)
	case d.attr.Vendor == amazon:
		return d.noRC()
	}
	return diag.Of(fmt.Errorf("%s: %w", d.label(), err))
}

func (d *device) noRC() diag.Finding {
	return found("efa-no-rc-qp", "%s is an Elastic Fabric Adapter", d.label())
}

// explainPinning gives the finding of memory that could not be registered.
func (d *device) explainPinning(n int, err error) diag.Finding {
	switch f := d.explain(fmt.Errorf("pinning %d bytes: %w", n, err)); {
	case errors.Is(err, syscall.EOPNOTSUPP):
		return found("fsdax-needs-odp", "%s: %v, as for a file on a mount with dax", d.label(), err)
	case errors.Is(err, syscall.EFAULT):
		return found("file-mapping-not-pinnable", "%s: %v, as for a shared mapping of a file on a disk, or a read-only one", d.label(), err)
	case f.ID == "memlock-limit":
		return f
	default:
		return found("registration-failed", "%s", f.Evidence)
	}
}

// explainStatus gives the finding of a work request that failed.
func (s *pipe) explainStatus(status int32) diag.Finding {
	id := "rdma-transfer-failed"
	if status == ibv.RetryExceeded {
		id = "rdma-unreachable"
	}
	return found(id, "%v: %s", s.route, ibv.StatusText(status))
}

// doubt says why a pipe may be slower than TCP, or returns nil.
func (s *pipe) doubt() *diag.Finding {
	switch {
	case s.here.Software:
		return new(found("soft-rdma-no-offload", "%s is a software device", s.device.label()))
	case s.device.cramped != nil:
		return s.device.cramped
	}
	return nil
}
