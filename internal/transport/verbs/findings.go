package verbs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport/rma"
)

// label names the device to a reader at either end.
func (d *device) label() string { return d.name + " on " + host.This.Name() }

// explain gives the finding of a call that may have failed for want of memory to pin.
func (d *device) explain(err error) diag.Finding {
	limit, pinned, limited := host.This.Memlock()
	finding, explained := errors.AsType[diag.Finding](err)
	switch {
	case explained:
		return finding
	case limited && (errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM)):
		return diag.New(diag.MemlockLimit, "%s: %v; the process may pin %d KiB, and has pinned %d", d.label(), err, limit>>10, pinned>>10)
	case d.attr.Vendor == amazon:
		return d.noRC()
	}
	return diag.Of(fmt.Errorf("%s: %w", d.label(), err))
}

func (d *device) noRC() diag.Finding {
	return diag.New(diag.EFANoRCQP, "%s is an Elastic Fabric Adapter", d.label())
}

// explainPinning gives the finding of memory that could not be registered.
func (d *device) explainPinning(n int, err error) diag.Finding {
	switch f := d.explain(fmt.Errorf("pinning %d bytes: %w", n, err)); {
	case errors.Is(err, syscall.EOPNOTSUPP):
		return diag.New(diag.FSDAXNeedsODP, "%s: %v, as for a file on a mount with dax", d.label(), err)
	case errors.Is(err, syscall.EFAULT):
		return diag.New(diag.FileMappingNotPinnable, "%s: %v, as for a shared mapping of a file on a disk, or a read-only one", d.label(), err)
	case f.ID == diag.MemlockLimit:
		return f
	default:
		return diag.New(diag.RegistrationFailed, "%s", f.Evidence)
	}
}

// A statusError is the status of a work request that failed.
type statusError int32

func (s statusError) Error() string { return ibv.StatusText(int32(s)) }

// Explain blames the route, unless the device has given another reason.
func (*connector) Explain(route rma.Route, _ bool, err error) diag.Finding {
	if finding, explained := errors.AsType[diag.Finding](err); explained {
		return finding
	}
	if status, ok := err.(statusError); ok && status != ibv.RetryExceeded {
		return diag.New(diag.RDMATransferFailed, "%s: %v", route.Name, err)
	}
	return diag.New(diag.RDMAUnreachable, "%s: %v", route.Name, err)
}
