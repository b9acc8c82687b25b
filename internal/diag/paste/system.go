package paste

import (
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The tables of a process and its surroundings: ulimit, limits, maps and lsmod.

var (
	mappingRow = lazy(`^([[:xdigit:]]{6,16})-([[:xdigit:]]{6,16}) [r-]([w-])[x-]([sp]) \S+ \S+ \d+ ?(/\S*)?`)
	moduleRow  = lazy(`^([a-z]\w+) \d{4,} -?\d+(?: ([\w,\[\]-]+))?(?: Live .*)?$`)
)

func systemRows() []phrase {
	return []phrase{
		{`max locked memory \((k?)bytes, -l\) (\w+)`, func(r *reader, m match) {
			_, launched := r.ran("srun", "mpirun", "mpiexec", "docker", "kubectl")
			r.limit(m.groups[2], size("1"+m.groups[1], 1), launched)
		}},
		{`max locked memory (\w+) \w+ bytes`, func(r *reader, m match) { r.limit(m.groups[1], 1, true) }},
		{`^memlock max locked-in-memory address space (\w+)`, func(r *reader, m match) { r.limit(m.groups[1], 1, false) }},
		{`^(?:memorylocked|-l: locked-in-memory size \(kbytes\)) (\w+)`, func(r *reader, m match) { r.limit(m.groups[1], 1024, false) }},
		{`^limitmemlock(?:soft)?=(\d+)$`, func(r *reader, m match) { r.limit(m.groups[1], 1, true) }},
		{`^module size used by`, func(r *reader, _ match) {
			r.rows++
			if len(r.commands) == 0 {
				r.commands, r.typed, r.typedOn = []command{{name: "lsmod"}}, r.quote, r.host
			}
		}},
	}
}

// readColumns takes the rows that have no fixed word to find them by.
func (r *reader) readColumns(text string) {
	r.readFunction(text)
	r.readRuleList(text)
	if len(text) > 250 {
		return
	}
	if m := deviceRow().FindStringSubmatch(text); m != nil && r.section == "ibv_devices" {
		r.enter(m[1])
		r.list(facts.VerbsDevices, m[1])
	}
	if _, rest, _ := strings.Cut(text, " "); rest != "" && isDigit(rest[0]) {
		if m := moduleRow().FindStringSubmatch(text); m != nil {
			r.rows++
			for name := range strings.SplitSeq(m[1]+","+m[2], ",") {
				r.list(facts.Modules, name)
			}
		}
	} else if len(rest) > 4 && rest[4] == ' ' {
		if m := mappingRow().FindStringSubmatch(r.long); m != nil && m[5] != "" {
			from, _ := strconv.ParseUint(m[1], 16, 64)
			to, _ := strconv.ParseUint(m[2], 16, 64)
			facts.Add(&r.host.Mappings, facts.Mapping{From: from, To: to, Writable: m[3] == "w", Shared: m[4] == "s", File: m[5], Quote: quote(m[0])})
		}
	}
}
