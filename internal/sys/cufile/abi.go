package cufile

import "structs"

// The bits of Properties.Drivers, by their positions.
const (
	NVMe    = 4  // CU_FILE_NVME_SUPPORTED
	NVMeOF  = 5  // CU_FILE_NVMEOF_SUPPORTED
	NVMeP2P = 11 // CU_FILE_NVME_P2P_SUPPORTED
)

const (
	// NoDriver is the result when nvidia-fs is not loaded.
	NoDriver = 5001 // CU_FILE_DRIVER_NOT_INITIALIZED

	byDescriptor = 1 // CU_FILE_HANDLE_TYPE_OPAQUE_FD
)

// Properties describes the drivers that the open library has found.
type Properties struct {
	_       structs.HostLayout `c:"CUfileDrvProps"`
	Major   uint32             `c:"nvfs.major_version"` // of nvidia-fs
	_       uint32
	_       [2]uint64
	Drivers uint32 `c:"nvfs.dstatusflags"`
	_       [7]uint32
}

type description struct {
	_    structs.HostLayout `c:"CUfileDescr_t"`
	kind uint32             `c:"type"`
	_    uint32
	fd   int32 `c:"handle.fd"`
	_    int32
	_    uintptr
}
