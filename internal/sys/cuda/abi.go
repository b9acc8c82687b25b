package cuda

// These are attributes of a device.
const (
	HasGPUDirectRDMA = 116 // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED
	FlushOptions     = 117 // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
	WriteOrdering    = 118 // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING
	HasDMABuf        = 124 // CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED
)

// These are values of those attributes.
const (
	HostCanFlush    = 1   // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
	OrderedForOwner = 100 // CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
)

// These are results of calls.
const (
	OutOfMemory = 2   // CUDA_ERROR_OUT_OF_MEMORY
	NoDevice    = 100 // CUDA_ERROR_NO_DEVICE
	notReady    = 600 // CUDA_ERROR_NOT_READY
)

const (
	pointerMemoryType = 2  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
	pointerSyncMemops = 6  // CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
	pointerIsManaged  = 8  // CU_POINTER_ATTRIBUTE_IS_MANAGED
	pointerOrdinal    = 9  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
	pointerRangeStart = 11 // CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
	pointerRangeSize  = 12 // CU_POINTER_ATTRIBUTE_RANGE_SIZE
	deviceMemory      = 2  // CU_MEMORYTYPE_DEVICE

	portable       = 1   // CU_MEMHOSTALLOC_PORTABLE
	nonBlocking    = 1   // CU_STREAM_NON_BLOCKING
	lazyPeerAccess = 1   // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
	dmaBufHandle   = 1   // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
	currentContext = 0   // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX
	flushToOwner   = 100 // CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
	handleSize     = 64  // sizeof(CUipcMemHandle)
	uuidSize       = 16  // sizeof(CUuuid)
)
