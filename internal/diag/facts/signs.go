package facts

// A Sign is something that a line says, in whichever program's words.
type Sign int

// What went wrong.
const (
	NoDevices Sign = iota + 1
	DeviceUnavailable
	FellBackToSockets
	NoUverbsABI
	ModuleRefused
	NoVerbsDriver
	NoVerbsLibrary
	MemlockBlamed
	PortIsDown
	PortIsInit
	NoActivePort
	NoSubnetManager
	LinkCouldBeFaster
	PCIeLimited
	NoInterfaceForCM
	BadGID
	RetryExceeded
	ProtectionError
	TransferError
	NoMatchingProvider // fi_getinfo's last word
	ProviderDeclined   // one provider's
	HintMismatch
	EFACannotRead
	EFACannotWrite
	PeerUnresponsive
	PeerStoppedResponding
	ForkAborted
	NoPeerMemory
	NoDMABuf
	BARExceeded
	BufferRefused // by cuFile
	ACSReported
	IOMMUFault
	NoNvidiaFS
	NoNvidiaFSVersion // in gdscheck's head
	NVMeUnregistered
	JournalUnknown
	VolumeUnknown
	HandleRefused
	CompatMode
	CompatForced
	IOError
	CMADenied
	ShmExhausted
	BusError
	TrialBroke
	Failed // anything at all
	Hangs
	Slow
	BreaksWhenLarge
	LostOnReboot
	NoMediaTraffic
	NoCMDevice
	HintsRefused // in prose
	WorksOutside // the container
)

// The setting in which it did.
const (
	InContainer  Sign = iota + 100
	GivenDevices      // the container was
	NotGivenDevices
	UnderScheduler
	OnEFA
	OnRoCE
	OnRDMA
	OnSoftware
	UsesRC
	UsesReads
	UsesWrites
	UsesGPUMemory
	HasGPU
	UsesCuFile
	UsesHints
	UsesDMABuf
	UsesEthernetAddress
	Registers // it speaks of registering memory
	UsesFileMapping
	UsesReadOnlyMapping
	OnFSDAX
	OnPersistentMemory
	OnADR
	OnNVMeOF
	OtherStorageSupported // by cuFile
	MTUMentioned
	OnNVMe
	OnOddFileSystem
	SystemRAM
	DDIO
	IOMMUTranslates
	IOMMUPassesThrough
	ACSOff
	PeerMemoryLoaded
	NvidiaFSLoaded
	NoNVFSHooks
	P2PDMAInUse
	GroupMentioned
	GroupLacksSelf
	GroupHasSelf
	Succeeded // a transfer, or the opening of a provider
	FileRegisters
	FileRegistersOnDemand
	NoDirectIO
	Snapshot // the text is a report of a whole machine's
)
