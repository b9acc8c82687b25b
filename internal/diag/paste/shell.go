package paste

import (
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// A shell is the last command line, whose output is being read.
type shell struct {
	commands    []command
	typed       facts.Quote
	typedOn     *facts.Host
	cut         bool // some of the output is left out
	prompted    bool // it had a prompt, and so was really run
	lines, rows int  // of output so far, and those that were a table's
	// Each awaited takes a line that has nothing but a value, if it is its own.
	awaited []func(value string) bool
	folder  facts.List // whose names come now
	folders []facts.List
}

// A command is one pipeline.
type command struct {
	name    string
	args    []string
	filters []*regexp.Regexp
	partial bool // it goes through something that no filter describes
}

const tools = `sudo|ibv_\w+|ibstat(?:us)?|ibdev2netdev|ibportstate|iblinkinfo|show_gids|ib_\w+_(?:bw|lat)|rdma (?:link|dev)|rping|ip (?:-\w+ )*(?:a|addr|address|l|link)\b|ifconfig|` +
	`lsmod|lspci|ulimit|ls|ll|cat|grep|df|mount|findmnt|uname|fi_\w+|ucx_\w+|dmesg|nvidia-smi|nvme|ndctl|daxctl|\S*gdscheck\S*|docker|podman|mpirun|srun|modprobe|sysctl`

var (
	prompt = lazy(`^(?:\([\w./-]+\) ?)?(?:\[(?:[\w.-]+@)?([\w.-]*)[^\]]{0,80}\] ?[$#%>]|[\w.\\-]+@([\w.-]+)(?:[: ][^$#%<>]{0,120})?[$#%>]|([\w.-]+): ?[~/][^$#>]{0,80}[$#>]|(?:ba|z)?sh(?:-[\d.]+)?[$#]|~[^ $#]*[$#]|[$%❯➜λ]|\++ )(?: ?(.*))?$`)
	// Without a prompt only a tool's name shows that it is a command.
	barePrompt = lazy(`^(?:#+ ?|[-*] |(?i:output (?:of|from):? ))?[` + "`" + `'"]?((?:` + tools + `)(?: (?:-|/|\||[a-z]\w*_\d|link|show|list|run|cat|ls)[^` + "`" + `]*?)?)[` + "`" + `'"]?(?: output)?:?$`)
	token      = lazy(`(?:'[^']*'|"[^"]*"|[^\s'";|&])+|\|\|?|&&|;`)
	elision    = lazy(`^[\[(<]?(?:\.\.\.|…)|(?i)^[\[(<].*\b(?:snip|cut|truncated|omitted)\b.*[\])>]$`)
)

// readPrompt reports whether a line is a command, and then gets ready for its output.
func (r *reader) readPrompt(l line) bool {
	var typed string
	if head := l.text[:min(len(l.text), 200)]; strings.ContainsAny(head, "$#%❯➜λ") || strings.HasPrefix(head, "+") || strings.Contains(head, "@") {
		if m := prompt().FindStringSubmatch(l.text); m != nil {
			r.endCommand()
			if name := m[1] + m[2] + m[3]; name != "" {
				r.turnTo(name)
				if strings.Trim(name, "0123456789abcdef") == "" && len(name) == 12 {
					r.note(facts.InContainer)
				}
			}
			if typed = m[4]; typed == "" {
				return true
			}
		}
	}
	prompted := typed != ""
	if !prompted && len(l.text) < 120 && !strings.Contains(l.text, ": ") {
		if m := barePrompt().FindStringSubmatch(l.text); m != nil {
			r.endCommand()
			typed = m[1]
		}
	}
	if typed == "" {
		return false
	}
	if len(l.long) > len(l.text) && wrappedCommand(typed) {
		typed += l.long[len(l.text):]
	}
	r.shell = shell{commands: parseCommands(typed), typed: r.quote, typedOn: r.host, prompted: prompted}
	r.section, r.function, r.link, r.domain = "", nil, nil, nil
	for _, c := range r.commands {
		r.expect(c)
	}
	return true
}

func wrappedCommand(typed string) bool {
	last := typed[strings.LastIndexByte(typed, ' ')+1:]
	return strings.Count(typed, "'")%2 == 1 || slices.Contains([]string{"|", "grep", "-E", "-e", "-i", "cat", "ls", "ulimit", `\`}, last)
}

func parseCommands(typed string) (commands []command) {
	var stages [][]string
	var words []string
	for _, t := range append(token().FindAllString(typed, 100), ";") {
		if !slices.Contains([]string{"|", ";", "&&", "||"}, t) {
			if !strings.HasPrefix(t, "2>") && (len(words) > 0 || t != "sudo" && !strings.Contains(t, "=")) {
				words = append(words, strings.Trim(t, `'"`))
			}
			continue
		}
		if len(words) > 0 {
			stages, words = append(stages, words), nil
		}
		if t != "|" && len(stages) > 0 {
			c := command{name: path.Base(stages[0][0]), args: stages[0][1:]}
			for _, stage := range stages[1:] {
				c.pipe(stage)
			}
			commands, stages = append(commands, c), nil
		}
	}
	return commands
}

// pipe notes what a later stage lets through.
func (c *command) pipe(stage []string) {
	switch stage[0] {
	case "sort", "less", "more", "cat", "tee", "column":
		return
	case "grep", "egrep", "fgrep", "rg":
	default:
		c.partial = true
		return
	}
	flags, extended := "", stage[0] == "egrep" || stage[0] == "rg"
	var patterns []string
	for _, arg := range stage[1:] {
		if !strings.HasPrefix(arg, "-") {
			patterns = append(patterns, arg)
		} else if !strings.HasPrefix(arg, "--") {
			extended = extended || strings.ContainsAny(arg, "EP")
			if strings.Contains(arg, "i") {
				flags = "(?i)"
			}
			c.partial = c.partial || strings.ContainsAny(arg, "vcmqo")
		}
	}
	for i, p := range patterns {
		if !extended {
			patterns[i] = strings.NewReplacer(`\|`, "|", `\(`, "(", `\)`, ")", "|", `\|`, "(", `\(`, ")", `\)`).Replace(p)
		}
	}
	filter, err := regexp.Compile(flags + strings.Join(patterns, "|"))
	c.partial = c.partial || err != nil || patterns == nil
	if err == nil {
		c.filters = append(c.filters, filter)
	}
}

func (c command) has(args ...string) bool {
	return slices.ContainsFunc(c.args, func(a string) bool { return slices.Contains(args, a) })
}

func (c command) operands() []string {
	return slices.DeleteFunc(slices.Clone(c.args), func(a string) bool { return strings.HasPrefix(a, "-") })
}

// ran returns the command of that name on the last command line.
func (r *reader) ran(names ...string) (command, bool) {
	i := slices.IndexFunc(r.commands, func(c command) bool { return slices.Contains(names, c.name) })
	if i < 0 {
		return command{}, false
	}
	return r.commands[i], true
}

var folders = []facts.List{facts.KernelRDMA, facts.KernelVerbs, facts.KernelMisc, facts.DeviceFiles}

func folderOf(name string) (facts.List, bool) {
	list := facts.List(strings.TrimRight(name, "/*"))
	return list, slices.Contains(folders, list)
}

// expect gets ready for output that does not say what it is.
func (r *reader) expect(c command) {
	typed := r.typed
	await := func(take func(string) bool) {
		r.awaited = append(r.awaited, func(value string) bool {
			r.quote = typed + " -> " + r.quote
			return take(value)
		})
	}
	switch line := " " + strings.Join(c.args, " "); {
	case c.name == "ulimit" && c.has("-l", "-Sl") && len(c.operands()) == 0, strings.HasSuffix(line, "ulimit -l"):
		await(func(value string) bool { return r.limit(value, 1024, c.name != "ulimit") })
	case c.name == "cat" && !c.partial:
		for _, name := range c.operands() {
			await(func(value string) bool { return r.file(name, value) })
		}
	case c.has("-c") && (strings.Contains(line, "register_nvfs_dma_ops") || strings.HasSuffix(line, " nvme /proc/driver/nvidia-fs/modules")):
		await(func(value string) bool {
			if value == "0" {
				r.note(facts.NoNVFSHooks)
			}
			return true
		})
	case c.name == "ls" || c.name == "ll":
		for _, name := range c.operands() {
			if list, ok := folderOf(name); ok {
				r.folders = append(r.folders, list)
			}
		}
		if len(c.operands()) == 1 && len(r.folders) == 1 {
			r.folder = r.folders[0]
		}
	}
	for _, arg := range c.args {
		if a, err := netip.ParseAddr(strings.Replace(arg, "localhost", "127.0.0.1", 1)); err == nil && c.name != "ping" && c.name != "ssh" {
			addNew(r, &r.Targets, a)
		}
	}
}

var folderEntry = lazy(`^(?:uverbs\d+|rdma_cm|umad\d+|issm\d+|ucm\d+|[a-z][a-z\d]*_(?:bond_|re)?\d+|(?:rxe|siw|irdma|qedr|qib)\w*\d|(?:rdma|roce|ib|iw|opa)[pPeo]\w*\d\w*)[@/]?$`)

// readOutput reports whether a line is one that only its command explains.
func (r *reader) readOutput(text string) bool {
	r.lines++
	if len(text) < 60 && elision().MatchString(text) {
		r.cut = true
	}
	if before, ok := strings.CutSuffix(text, ": No such file or directory"); ok && strings.HasPrefix(text, "ls: ") {
		if list, ok := folderOf(strings.Trim(before[strings.LastIndexByte(before, ' ')+1:], `'"`)); ok {
			facts.Add(&r.listing(list).Views, facts.View{Quote: r.quote})
			return true
		}
	}
	if name, ok := strings.CutSuffix(text, ":"); ok && strings.HasPrefix(name, "/") {
		r.folder = ""
		if slices.Contains(folders, facts.List(strings.TrimRight(name, "/"))) {
			r.folder, _ = folderOf(name)
		}
		return true
	}
	for word := range strings.FieldsSeq(text) {
		if dir, name := path.Split(word); (r.folder != "" && dir == "" || len(r.folders) > 0 && dir != "") && folderEntry().MatchString(name) {
			if list, ok := folderOf(dir); ok {
				r.list(list, name)
			} else if dir == "" {
				r.list(r.folder, strings.TrimRight(name, "@/"))
			}
		}
	}
	for i, take := range r.awaited {
		line := r.quote
		if r.lines <= 2*len(r.awaited)+20 && take(text) {
			r.awaited = r.awaited[i+1:]
			return true
		}
		r.quote = line
	}
	return false
}

// endCommand records what the last command would have shown.
func (r *reader) endCommand() {
	here := r.host
	if r.typedOn != nil {
		r.host = r.typedOn
	}
	for _, c := range r.commands {
		view := func(list facts.List) {
			if !c.partial && !r.cut {
				facts.Add(&r.listing(list).Views, facts.View{Filters: c.filters, Quote: r.typed})
			}
		}
		// A command that is only named in prose has no output, as has a grep that finds nothing.
		answered := r.rows > 0 || len(c.filters) > 0 && (r.prompted || r.lines > 0)
		switch operands := c.operands(); {
		case (c.name == "lsmod" || c.name == "cat" && c.has("/proc/modules")) && answered:
			view(facts.Modules)
		case c.name == "lspci" && answered && !c.has("-s", "-d"):
			view(facts.Functions)
		case c.name == "ip" && r.rows > 0 && len(operands) > 0 && strings.HasPrefix("address", operands[0]) && (len(operands) == 1 || len(operands) == 2 && strings.HasPrefix("show", operands[1])),
			c.name == "ifconfig" && r.rows > 0 && c.has("-a"):
			view(facts.Interfaces)
		case (c.name == "ls" || c.name == "ll") && r.prompted:
			for _, list := range r.folders {
				view(list)
			}
		case (c.name == "ibv_devinfo" || c.name == "ibv_devices") && r.rows > 0 && len(operands) == 0:
			view(facts.VerbsDevices)
		}
	}
	r.host, r.shell = here, shell{}
}
