// Package paste fills in the facts from text: the output of tools, logs, and the prose around them.
//
// It reads a line at a time, in two ways. Tables are read by their keys and columns, in the light of
// the command that printed them. Messages are looked for once wrapped lines have been joined.
package paste

import (
	"io"
	"strings"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// A reader has the facts so far, and its place in the text.
type reader struct {
	*facts.Facts
	host   *facts.Host
	quote  facts.Quote // what is being read
	raw    string      // the same, in full
	prefix string      // the host's name that was before the last line

	shell
	device     *facts.Device
	port       *facts.Port
	link       *facts.Link
	function   *facts.Function
	domain     *facts.Domain
	stated     *facts.Port // whose state came last, with no heading since
	rules      facts.Quote // a security group's heading, while no rule under it has named a group
	ruleList   ruleList
	inComment  bool // of the kind that spans lines
	inSnapshot bool
	section    string // of the table that is being read
	// Tools that have described each device, of which a second time means another host.
	described map[*facts.Device]string

	unexplained facts.Failure // the last call that had no errno
	within      int           // how many more paragraphs may have it

	paragraph []line
	long      string // the row that is being read, with what may be the rest of it
	tries     map[try]int
}

// New returns no facts.
func New() *facts.Facts {
	return &facts.Facts{Signs: map[facts.Sign]facts.Quote{}, Settings: map[facts.Setting]facts.Value[string]{}}
}

// Read adds what a text says to f. Several texts are read as one.
func Read(f *facts.Facts, text io.Reader) error {
	r := &reader{Facts: f, described: map[*facts.Device]string{}, tries: map[try]int{}}
	r.turnTo("")
	err := eachLine(text, r.take)
	r.endParagraph()
	r.endCommand()
	r.endRules()
	if r.Signs[facts.Failed] != "" { // With a failure beside it, a snapshot is only more output.
		delete(r.Signs, facts.Snapshot)
	}
	return err
}

// turnTo makes a host the one that is being read about.
func (r *reader) turnTo(name string) {
	if r.host != nil && r.host.Name == name {
		return
	}
	for _, h := range r.Hosts {
		if h.Name == name {
			r.host, r.device, r.port, r.link, r.function = h, nil, nil, nil, nil
			return
		}
	}
	r.newHost(name)
}

func (r *reader) newHost(name string) {
	if len(r.Hosts) < maxHosts {
		r.host = &facts.Host{Name: name, Listings: map[facts.List]*facts.Listing{}}
		r.Hosts = append(r.Hosts, r.host)
	}
	r.device, r.port, r.link, r.function = nil, nil, nil, nil
}

const (
	maxHosts = 32
	// A line that was wrapped would have been wider than narrowest with the next word.
	narrowest, maxParagraph = 58, 12
)

func (r *reader) take(l line) {
	if n := len(r.paragraph); n > 0 && !r.continues(r.paragraph[n-1], l) {
		r.endParagraph()
	}
	r.paragraph = append(r.paragraph, l)
}

var searches = lazy(`\b[ef]?grep [^;]*`)

var recordStart = lazy(`^(?:[\[{}#$+|]|---|===|libfabric:|libibverbs:|[\w.-]+:\d+:\d+ |\d\d-\d\d-\d{4} |[EWI]\d{4} |[\w.-]+@[\w.-]+[: ]|[[:xdigit:]:]{5,}\.\d |[[:xdigit:]]{6,}-|/dev/\S+ on )`)

func (r *reader) continues(before, l line) bool {
	word, _, _ := strings.Cut(l.text, " ")
	return l.text != "" && before.text != "" && len(r.paragraph) < maxParagraph && before.width+1+len(word) > narrowest &&
		(!l.fresh || before.fresh && before.width <= 120 && l.width <= 120) && !recordStart().MatchString(l.text[:min(len(l.text), 80)])
}

func (r *reader) endParagraph() {
	lines := r.paragraph
	r.paragraph = r.paragraph[:0]
	whole := ""
	for i := len(lines) - 1; i >= 0; i-- { // Each line, and what may be the rest of it.
		whole = strings.TrimSuffix(lines[i].text+" "+whole, " ")
		lines[i].long = whole
	}
	var said []string
	for _, l := range lines {
		if l.host != "" && l.host != r.prefix {
			r.prefix = l.host
			r.turnTo(l.host)
		}
		r.raw, r.quote = l.text, quote(l.text)
		if r.readPrompt(l) {
			l.text = searches().ReplaceAllString(l.text, "") // What is looked for is not thereby there.
		} else if l.text != "" {
			r.readRow(l)
		}
		said = append(said, l.text)
	}
	if len(lines) > 0 && lines[0].text != "" {
		r.raw, r.quote = strings.Join(said, " "), quote(whole)
		lower := strings.ToLower(r.raw)
		if part, ours := strings.CutPrefix(lower, "yonder doctor: "); ours {
			r.inSnapshot = !strings.HasPrefix(part, "the end")
			r.note(facts.Snapshot)
		}
		options().read(r, lower)
		if !r.inSnapshot { // Its paths and names are nobody's words.
			words().read(r, lower)
		}
		r.within--
		messages().read(r, squeeze(lower)+"\n")
		r.inComment = (r.inComment || strings.HasPrefix(whole, "/*")) && !strings.Contains(whole, "*/")
	}
}

var (
	messages = sync.OnceValue(func() *phrasebook {
		return newPhrasebook(true, calls(), verbsMessages(), fabricMessages(), gpuMessages(), hostMessages())
	})
	options = sync.OnceValue(func() *phrasebook { return newPhrasebook(false, settings()) })
	words   = sync.OnceValue(func() *phrasebook { return newPhrasebook(false, prose()) })
	rows    = sync.OnceValue(func() *phrasebook {
		return newPhrasebook(false, deviceRows(), networkRows(), pciRows(), storageRows(), systemRows(), groupRows())
	})
)

func (r *reader) readRow(l line) {
	r.long = l.long
	if r.readOutput(l.text) || r.readFile(l.text) {
		return
	}
	r.readKeys(l.text)
	r.readColumns(l.text)
	rows().read(r, strings.ToLower(l.text))
}

// cased returns a part of the lower-case line as it was written.
func (r *reader) cased(part string) string {
	if lower := strings.ToLower(r.raw); len(lower) == len(r.raw) {
		if i := strings.Index(lower, part); i >= 0 {
			return r.raw[i:][:len(part)]
		}
	}
	return part
}
