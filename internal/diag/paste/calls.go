package paste

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// Programs word a failed call in many ways, but nearly all name the call and then the errno.

func calls() []phrase {
	const cannot = `(?:couldn'?t|could not|can'?t|cannot|unable to|failed to|fail to|error)`
	return []phrase{
		{`^(?:oserror|error|errno|reason|runtimeerror)[:=]`, errnoAlone},
		{`reg_dmabuf_mr|reg_dm_mr|cumemgethandleforaddressrange`, failure(facts.RegisterDMABuf)},
		{`reg_mr|ib_umem_get|fi_mr_reg|devx_umem_reg|reg_msgs|(?:memory|mr|buffer) registration|registermem|ibregmr|umem get|regist(?:er|ering|ration of) (?:the |a )?(?:mr|memory)`, failure(facts.Register)},
		{cannot + ` (?:allocate mr|create mr|register (?:the |a )?(?:\w+_mr|address|buffer|vbuf|region|gpu|cuda|user|host|rdma))`, failure(facts.Register)},
		{`create_cq|fi_cq_open|` + cannot + ` create (?:\w+ )?(?:cq|completion queue)`, failure(facts.CreateCQ)},
		{`create_qp|create_srq|` + cannot + ` create (?:rc|ud|dc|the|an?|ib)?(?:qp|srq|queue pair|internal queue)`, failure(facts.CreateQP)},
		{`modify_qp|create_ah|` + cannot + ` (?:modify (?:the |rc )?qp|create ah|create address handle)`, failure(facts.ModifyQP)},
		{`get_device_list|get ib devices? list|get rdma device list`, failure(facts.ListDevices)},
		{`ibv_open_device|` + cannot + ` open (?:the |ib |rdma )?device|couldn'?t get context for \w+_\d|dev/infiniband/uverbs\d`, failure(facts.OpenDevice)},
		{`create_event_channel|create rdma cm event channel|create event channel|dev/infiniband/rdma_cm`, failure(facts.OpenCM)},
		{`rdma_resolve_addr|rdma_bind_addr|rdma_create_ep|rdma_getaddrinfo|addr_error|rdma_listen`, failure(facts.ResolveAddress)},
		{`process_vm_(?:read|write)v|cma error|(?:read|wrote) -1, expected`, failure(facts.CrossMemory)},
		{`posix_fallocate|shared memory segment|shm_open|/dev/shm/|shared-memory backing`, failure(facts.SharedMemory)},
		{`fork\(\)|os\.fork|fork failed|fork:|_fork_exec`, failure(facts.Fork)},
	}
}

var errnos = []struct {
	syscall.Errno
	text    string
	symbols []string
}{
	{syscall.ENOMEM, "cannotallocatememory", []string{"enomem"}},
	{syscall.ENOMEM, "outofmemory", nil},
	{syscall.EFAULT, "badaddress", []string{"efault"}},
	{syscall.EOPNOTSUPP, "operationnotsupported", []string{"eopnotsupp", "enotsup", "enotsupp"}},
	{syscall.EPROTONOSUPPORT, "protocolnotsupported", nil},
	{syscall.EPERM, "notpermitted", []string{"eperm"}},
	{syscall.EACCES, "permissiondenied", []string{"eacces", "eaccess"}},
	{syscall.ENOSYS, "functionnotimplemented", []string{"enosys"}},
	{syscall.EINVAL, "invalidargument", []string{"einval"}},
	{syscall.ENODEV, "nosuchdevice", []string{"enodev"}},
	{syscall.ENOENT, "nosuchfile", []string{"enoent"}},
	{syscall.ENOSPC, "nospaceleft", []string{"enospc"}},
	{syscall.ESRCH, "nosuchprocess", nil},
	{syscall.ETIMEDOUT, "connectiontimedout", []string{"etimedout"}},
	{syscall.ENETUNREACH, "networkisunreachable", []string{"enetunreach"}},
	{syscall.ENODATA, "nodataavailable", nil},
	{syscall.EADDRNOTAVAIL, "cannotassignrequestedaddress", nil},
	{syscall.EADDRINUSE, "addressalreadyinuse", nil},
}

var (
	errnoNumber = lazy(`(?:errno|error|err|(rc|ret)|failed\()(?:is|of|code|setto|number)?[=:(]*-?(\d{1,3})(?:\D|$)`)
	returnCode  = lazy(`(?i)(?:^|[^a-z])(?:rc|ret)(?:[ =:(-]|is|of|code|set to|number)+(\d+)`)
	failing     = lazy(`fail|error|unable|cannot|can'?t|couldn|return(?:s|ed)?null|-1,expected`)
	addressIs   = lazy(`(?:address|addr)[=:]?0x([[:xdigit:]]{6,16}?)(?:[^[:xdigit:]]|$)`)
	lengthIs    = lazy(`(?:length|len|size|of)[=:]?(\d{4,15})`)
	accessIs    = lazy(`access(?:flags)?[=:\[]0x([[:xdigit:]]{1,8})`)
)

// errnoIn returns the first that a squeezed text names. "default" has EFAULT in it.
func (r *reader) errnoIn(text string) (errno syscall.Errno) {
	text, first := strings.ReplaceAll(text, "default", ""), len(text)
	for _, e := range errnos {
		if i := strings.Index(text, e.text); i >= 0 && i < first {
			errno, first = e.Errno, i
		}
		for _, symbol := range e.symbols {
			if i := strings.Index(text, symbol); i >= 0 && i < first && r.hasWord(symbol) {
				errno, first = e.Errno, i
			}
		}
	}
	if errno != 0 {
		return errno
	}
	for _, m := range errnoNumber().FindAllStringSubmatch(text, 4) {
		// "src=1" and "6.9-rc1" look like return codes once they are squeezed.
		if m[1] == "" || slices.ContainsFunc(returnCode().FindAllStringSubmatch(r.raw, 16), func(code []string) bool { return code[1] == m[2] }) {
			return syscall.Errno(number(m[2]))
		}
	}
	return 0
}

// hasWord asks the text that still has its spaces. Squeezed, "page fault" has EFAULT in it, and "the permission" EPERM.
func (r *reader) hasWord(word string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(r.raw, func(c rune) bool { return c > unicode.MaxASCII || !unicode.IsLetter(c) && !unicode.IsDigit(c) }),
		func(have string) bool { return strings.EqualFold(have, word) })
}

// reach is how far from its call an errno may be.
const reach = 240

func failure(call facts.Call) func(*reader, match) {
	return func(r *reader, m match) {
		before, after := m.before[max(len(m.before)-60, 0):], m.after[:min(len(m.after), reach)]
		f, all := facts.Failure{Call: call, Errno: r.errnoIn(after), Quote: r.quote}, before+m.groups[0]+after
		if m.groups[0] == "cmaerror" {
			f.Errno = syscall.Errno(number(after))
		}
		if f.Errno == 0 {
			f.Errno = r.errnoIn(before)
		}
		// UCX tries things out, and says so at these levels.
		probe := strings.Contains(m.before, "ucxdebug") || strings.Contains(m.before, "ucxtrace") || strings.Contains(after, "retrying")
		if call == facts.Register && !probe {
			r.note(facts.Registers)
		}
		if !probe && f.Errno == 0 {
			r.unexplained, r.within = f, 3
		}
		if probe || f.Errno == 0 && !failing().MatchString(before[max(len(before)-20, 0):]+m.groups[0]+after[:min(len(after), 100)]) {
			return
		}
		if m := addressIs().FindStringSubmatch(all); m != nil {
			f.Address, _ = strconv.ParseUint(m[1], 16, 64)
		}
		if m := lengthIs().FindStringSubmatch(after); m != nil {
			f.Bytes = int64(number(m[1]))
		}
		f.Read, f.Write = strings.Contains(after, "remote_read"), strings.Contains(after, "remote_write")
		if m := accessIs().FindStringSubmatch(after); m != nil {
			bits, _ := strconv.ParseUint(m[1], 16, 64)
			f.Read, f.Write = bits&4 != 0, bits&2 != 0
		}
		r.asked(f.Bytes)
		r.addFailure(f)
	}
}

// errnoAlone takes the line with which a traceback or a table goes on after a call.
func errnoAlone(r *reader, m match) {
	if f := r.unexplained; r.within > 0 {
		f.Errno, f.Quote = r.errnoIn(m.groups[0]+m.after), f.Quote+" ... "+r.quote
		if f.Errno != 0 {
			r.addFailure(f)
		}
	}
}

// addFailure keeps one of each kind, and one for each address while there is room to spare.
func (r *reader) addFailure(f facts.Failure) {
	if !slices.ContainsFunc(r.Failures, func(have facts.Failure) bool {
		return have.Call == f.Call && have.Errno == f.Errno && have.Read == f.Read && have.Write == f.Write && (have.Address>>20 == f.Address>>20 || len(r.Failures) > 32)
	}) {
		facts.Add(&r.Failures, f)
	}
}
