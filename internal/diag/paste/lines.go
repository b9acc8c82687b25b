package paste

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"html"
	"io"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

const (
	// MaxBytes limits one text.
	MaxBytes = 256 << 20
	// maxLine is where a longer line is cut in two.
	maxLine = 8 << 10
	// maxQuote is how much of a line is quoted.
	maxQuote = 320
)

// A line is one as its program printed it, but for runs of blanks.
type line struct {
	text  string
	long  string // with the lines that may be the rest of it
	host  string // whose name was before it
	width int    // as it was pasted
	// fresh says that it had a prefix which the rest of a wrapped line would lack.
	fresh bool
}

func quote(text string) facts.Quote {
	if len(text) > maxQuote {
		text = strings.ToValidUTF8(text[:maxQuote], "") + "..."
	}
	return facts.Quote(text)
}

// eachLine decodes a text, and gives f its lines.
func eachLine(r io.Reader, f func(line)) error {
	limited := &io.LimitedReader{R: r, N: MaxBytes + 1}
	in := bufio.NewReader(transform.NewReader(limited, encoding.BOMOverride(transform.Nop)))
	if head, _ := in.Peek(4096); binary(head) {
		return errors.New("it is not text; unpack it first if it is compressed")
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	lines.Split(splitLines)
	var hosts hostPrefixes
	for lines.Scan() {
		hosts.pass(clean(lines.Text()), f)
	}
	hosts.flush(f)
	if limited.N == 0 {
		return ErrTooLong
	}
	return lines.Err()
}

// ErrTooLong is a text of over MaxBytes.
var ErrTooLong = fmt.Errorf("it has more than %d MiB; give the part around the first error", MaxBytes>>20)

// binary does not count NULs, of which UTF-16 with no mark has many.
func binary(head []byte) bool {
	controls := 0
	for _, c := range head {
		if c > 0 && c < 7 || c > 13 && c < 27 || c > 27 && c < 32 {
			controls++
		}
	}
	return controls > 2+len(head)/50
}

// splitLines takes any number of CRs before an LF, and a lone one, as the end of a line.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	head := data[:min(len(data), maxLine)]
	end := bytes.IndexByte(head, '\n')
	if end >= 0 {
		head = bytes.TrimRight(head[:end], "\r\x00")
	} else if len(data) <= maxLine && (!atEOF || len(data) == 0) {
		return 0, nil, nil
	}
	if cr := bytes.IndexByte(head, '\r'); cr >= 0 {
		return cr + 1, head[:cr], nil
	}
	return max(end+1, len(head)), head, nil
}

var (
	escapes    = lazy(`(?:\x1b|\^\[|\\033|\\x1b|\\u001b|␛)(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*\x07|\(B)|\[[0-9]{1,2}(?:;[0-9]{1,3})*m`)
	markup     = strings.NewReplacer("=3D", "=", "=09", " ", "=C2=A0", " ", "<br>", " ", "<pre>", "", "</pre>", "", "<code>", "", "</code>", "", `\_`, "_", "**", "")
	typography = map[rune]rune{'“': '"', '”': '"', '‘': '\'', '’': '\'', '–': '-', '—': '-', '−': '-', '：': ':', '│': '|'}
	// What loggers, launchers and CI put before a line.
	stamps = lazy(`^(?:` + strings.Join([]string{
		`\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[-+]\d\d:?\d\d)?\]?:?(?: std(?:out|err) [FP])?`,
		`\[?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:\]| |$)`,
		`\[ ?\d+\.\d{3,}\]`,
		`\[[A-Z][a-z]{2} [A-Z][a-z]{2} \d+ [\d:]+ \d{4}\]`,
		`[A-Z][a-z]{2} \d+ \d\d:\d\d:\d\d \S+ [\w.-]+(?:\[\d+\])?:`,
		`\[(?:\d+,\d+|(?:rank|default) ?\d+|\d+|pod/[^\]]+)\](?:<std(?:out|err)>)?:?`,
		`\(\w+ pid=\d+[^)]*\)`,
		`\d+:(?: |$)`,
	}, "|") + `) ?`)
)

// clean undoes what terminals, mail and web pages do to a line.
func clean(text string) (l line) {
	if strings.Contains(text, "\x1b") || strings.Contains(text, "[0m") || strings.Contains(text, "[00m") {
		text = escapes().ReplaceAllString(text, "")
	}
	if strings.ContainsAny(text, `=<\*`) {
		text = markup.Replace(text)
	}
	if strings.Contains(text, "&") && strings.Contains(text, ";") {
		text = html.UnescapeString(text)
	}
	text = plain(text, &l.width)
	for {
		text = strings.Trim(strings.TrimLeft(text, "> "), "` ")
		if text == "" || text[0] != '[' && text[0] != '(' && !isDigit(text[0]) && (len(text) < 16 || text[3] != ' ' || !isDigit(text[4])) {
			break
		}
		stamp := stamps().FindString(text[:min(len(text), 64)])
		if stamp == "" {
			break
		}
		text, l.fresh = text[len(stamp):], true
	}
	l.text = text
	return l
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// plain leaves single spaces and ASCII's punctuation, and counts the columns.
func plain(text string, width *int) string {
	var b strings.Builder
	b.Grow(len(text))
	blank := true
	for _, r := range text {
		switch {
		case r > ' ' && r < 0x7f:
			b.WriteByte(byte(r))
			blank = false
		case unicode.IsSpace(r):
			if !blank {
				b.WriteByte(' ')
			}
			blank = true
			if r == '\t' {
				*width |= 7
			}
		case unicode.IsControl(r) || unicode.Is(unicode.Cf, r):
			continue
		default:
			if ascii, ok := typography[r]; ok {
				r = ascii
			}
			b.WriteRune(r)
			blank = false
		}
		*width++
	}
	return b.String()
}

// hostPrefixes takes off the names that pdsh and Compose put before lines. A key looks
// the same, so a name must have a digit, and be on two lines in a row or be known already.
type hostPrefixes struct {
	held  *line
	known map[string]bool
}

var hostPrefix = lazy(`^([A-Za-z][A-Za-z.-]*\d[A-Za-z\d.-]*|\d+\.\d+\.\d+\.\d+)(?::| \|)(?: |$)`)

func prefixOf(text string) (name, rest string) {
	if i := strings.IndexByte(text, ' '); i < 0 && !strings.HasSuffix(text, ":") || i > 0 && text[i-1] != ':' && !strings.HasPrefix(text[i:], " |") {
		return "", text
	}
	if m := hostPrefix().FindStringSubmatch(text[:min(len(text), 80)]); m != nil && !strings.Contains(text, " mtu ") || m != nil && strings.Count(text, ": ") > 1 {
		return m[1], text[len(m[0]):]
	}
	return "", text
}

func (h *hostPrefixes) pass(l line, f func(line)) {
	name, _ := prefixOf(l.text)
	if h.held != nil && name != "" && len(h.known) < facts.MaxEach {
		if before, _ := prefixOf(h.held.text); before == name {
			if h.known == nil {
				h.known = map[string]bool{}
			}
			h.known[name] = true
		}
	}
	h.flush(f)
	if name == "" {
		f(l)
	} else {
		h.held = &l
	}
}

func (h *hostPrefixes) flush(f func(line)) {
	if h.held == nil {
		return
	}
	l := *h.held
	if name, rest := prefixOf(l.text); h.known[name] {
		l.text, l.host, l.fresh = clean(rest).text, name, true
	}
	h.held = nil
	f(l)
}
