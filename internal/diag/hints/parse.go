package hints

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// These limit a list of hints.
const (
	MaxText  = 16 << 10 // bytes
	maxHints = 100
	maxWord  = 255 // bytes of one name
)

// shorthands are the words that are not one constant of one field.
var shorthands = map[string]Hints{
	"RXM": {{field: layer, name: "ofi_rxm"}}, "OFI_RXM": {{field: layer, name: "ofi_rxm"}},
	"RXD": {{field: layer, name: "ofi_rxd"}}, "OFI_RXD": {{field: layer, name: "ofi_rxd"}},
	"XRC": {{field: xrc, name: "xrc"}},
	"STX": {{field: txContexts, value: sharedContext}}, "SRX": {sharedReceive},
	"SHARED_CONTEXT": {{field: txContexts, value: sharedContext}, sharedReceive},
}

var (
	// ignored matches the parts of C that are not hints: comments, casts, line continuations and the call of fi_allocinfo.
	ignored = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|\\ *\n|\( *(?:const +)?(?:char *\*|u?int\d*(?:_t)?|size_t) *\)|` +
		`(?:struct +fi_info *\* *)?[\w.>-]+ *= *fi_allocinfo *\( *\)`)
	sharing      = regexp.MustCompile(`(?i)\bshared[ _-]+contexts?\b`)
	separator    = regexp.MustCompile(`^[\s,;|+"\[\]{}]+`)
	word         = regexp.MustCompile(`^\s*([\pL\d_]+(?:(?: *-> *|[.-])[\pL\d_]+)*)`)
	memberAccess = regexp.MustCompile(` *-> *|\.`)
	operator     = regexp.MustCompile(`^\s*([|&]?=|:)`)
	version      = regexp.MustCompile(`^(?i)\s*(?:FI_VERSION *\( *(\d{1,4}) *, *(\d{1,4}) *\)|(\d{1,4})\.(\d{1,4})\b)`)
	// Without quotes, a semicolon ends a name unless a layer follows.
	quoted = regexp.MustCompile(`^(?i)\s*(?:strdup *\(\s*"([^"\n]*)"\s*\)|"([^"\n]*)"|NULL\b|([^\s,;|"()]+(?:;(?:\^|ofi_)\w+)*))`)
)

// Parse reads short forms, libfabric's constants, and assignments in C.
func Parse(text string) (Hints, error) {
	if len(text) > MaxText {
		return nil, fmt.Errorf("the list is longer than %d bytes", MaxText)
	}
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return nil, errors.New("the list is not text in UTF-8")
	}
	text = ignored.ReplaceAllString(strings.Map(normalize, strings.ReplaceAll(text, "\r\n", "\n")), " ")
	p := parser{rest: sharing.ReplaceAllString(text, "shared_context"), given: map[*field]hint{}}
	for p.take(separator); p.rest != ""; p.take(separator) {
		if err := p.item(); err != nil {
			return nil, err
		}
	}
	if len(p.given) == 0 {
		return nil, errors.New("the list is empty; give hints such as rma,atomic,ep=msg")
	}
	all := Hints{}
	for _, f := range fields {
		if h, ok := p.given[f]; ok {
			all = append(all, split(h)...)
		}
	}
	// XRC needs a shared receive context. A layer such as ofi_rxm asks for one by itself.
	if all.get(xrc).name != "" && all.get(rxContexts).value == 0 && !all.layered() {
		all = append(all, sharedReceive)
	}
	if len(all) > maxHints {
		return nil, fmt.Errorf("the list has %d hints, and may have %d", len(all), maxHints)
	}
	return all, nil
}

// normalize undoes what editors, mail and web pages do to blanks, quotes and hyphens.
func normalize(r rune) rune {
	switch {
	case r == '\n' || r == '\r':
		return '\n'
	case unicode.IsSpace(r):
		return ' '
	case unicode.Is(unicode.Cf, r):
		return -1
	case unicode.Is(unicode.Quotation_Mark, r) || r == '`':
		return '"'
	case unicode.Is(unicode.Dash, r):
		return '-'
	}
	return r
}

type parser struct {
	rest  string
	given map[*field]hint
}

// take consumes what the pattern matches, and returns its groups.
func (p *parser) take(pattern *regexp.Regexp) []string {
	m := pattern.FindStringSubmatch(p.rest)
	if m == nil {
		return nil
	}
	p.rest = p.rest[len(m[0]):]
	return m[1:]
}

func (p *parser) skip(sign string) bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(p.rest), sign)
	if ok {
		p.rest = rest
	}
	return ok
}

func (p *parser) expected(what string) error {
	line, _, _ := strings.Cut(strings.TrimSpace(p.rest), "\n")
	if line == "" {
		return fmt.Errorf("the list ends where %s should follow", what)
	}
	return fmt.Errorf("%s should stand at %.40q", what, line)
}

// item reads an assignment, or a name that stands alone.
func (p *parser) item() error {
	if version.MatchString(p.rest) {
		return p.assign(api, "=", false)
	}
	m := p.take(word)
	if m == nil {
		return p.expected("a hint")
	}
	if op := p.take(operator); op != nil {
		parts := memberAccess.Split(strings.ToLower(m[0]), -1)
		path := strings.ReplaceAll(parts[len(parts)-1], "-", "_")
		// Only the last two parts can be libfabric's names. The rest are the program's own variables.
		if n := len(parts); n > 1 && strings.HasSuffix(parts[n-2], "_attr") {
			path = parts[n-2] + "->" + path
		}
		f := fieldNamed(path)
		if f == nil {
			return unknownField(path)
		}
		return p.assign(f, op[0], len(parts) > 1)
	}
	name := toConstantName(m[0])
	meant, ok := shorthands[strings.TrimPrefix(name, "FI_")]
	if !ok {
		found := fieldsWith(name)
		if found == nil && strings.HasPrefix(strings.ToLower(p.rest), ";ofi_") {
			p.rest = m[0] + p.rest // as verbs;ofi_rxm, which can only be a provider
			return p.assign(provider, "=", false)
		}
		if len(found) != 1 {
			return unknownName(m[0], nil)
		}
		value, _ := found[0].constants.value(name, true)
		meant = Hints{{field: found[0], value: value}}
	}
	for _, h := range meant {
		if err := p.merge(h); err != nil {
			return err
		}
	}
	return nil
}

func toConstantName(word string) string { return strings.ToUpper(strings.ReplaceAll(word, "-", "_")) }

// assign reads a field's value. As in a program, a later line of C replaces an earlier one.
func (p *parser) assign(f *field, op string, inC bool) error {
	h, err := p.value(f)
	switch {
	case err != nil:
		return err
	case op == "|=":
		h.value |= p.given[f].value
	case op == "&=":
		h.value &= p.given[f].value
	case !inC:
		return p.merge(h)
	}
	p.given[f] = h
	return nil
}

// merge adds a hint to its field. Flags accumulate, and any other field takes only one value.
func (p *parser) merge(h hint) error {
	before, ok := p.given[h.field]
	if h.hasBits() {
		h.value |= before.value
	} else if ok && before != h {
		return fmt.Errorf("%v and %v exclude each other; ask for one at a time", before, h)
	}
	p.given[h.field] = h
	return nil
}

func (p *parser) value(f *field) (h hint, err error) {
	h.field = f
	switch {
	case f.byName():
		m := p.take(quoted)
		if m == nil {
			return h, p.expected("the name of a " + f.short)
		}
		h.name = cmp.Or(m...)
		if len(h.name) > maxWord {
			return h, fmt.Errorf("the name of the %s is longer than %d bytes", f.short, maxWord)
		}
		if f == provider {
			h.name = strings.ToLower(h.name)
		}
	case f == api:
		m := p.take(version)
		if m == nil {
			return h, p.expected("a version such as 1.17")
		}
		major, _ := strconv.ParseUint(m[0]+m[2], 10, 16)
		minor, _ := strconv.ParseUint(m[1]+m[3], 10, 16)
		h.value = major<<16 | minor
	default:
		h.value, err = p.expression(f, 0)
		if f == mrMode {
			h.value &= math.MaxUint32 // It is an int.
		} else if f.constants != nil && f.constants.prefix != "" && !f.constants.bits && h.value > math.MaxUint32 {
			err = fmt.Errorf("%d is too large for %s", h.value, f.path)
		}
	}
	return h, err
}

// binaryOperators holds the C operators that programs use in hints, lowest precedence first.
var binaryOperators = []struct {
	sign  string
	apply func(a, b uint64) uint64
}{
	{"|", func(a, b uint64) uint64 { return a | b }},
	{"&", func(a, b uint64) uint64 { return a & b }},
	{"<<", func(a, b uint64) uint64 { return a << b }},
	{"*", func(a, b uint64) uint64 { return a * b }},
}

// expression reads a field's value, using only binaryOperators[level:].
func (p *parser) expression(f *field, level int) (uint64, error) {
	if level == len(binaryOperators) {
		return p.operand(f)
	}
	op := binaryOperators[level]
	value, err := p.expression(f, level+1)
	for err == nil && p.skip(op.sign) {
		if op.sign == "|" && !f.hasBits() {
			return 0, fmt.Errorf("%s takes one value, and | joins two", f.path)
		}
		var next uint64
		next, err = p.expression(f, level+1)
		value = op.apply(value, next)
	}
	return value, err
}

func (p *parser) operand(f *field) (uint64, error) {
	if p.skip("~") {
		value, err := p.operand(f)
		return ^value, err
	}
	for _, pair := range []string{"()", `""`} {
		if p.skip(pair[:1]) {
			value, err := p.expression(f, 0)
			if err == nil && !p.skip(pair[1:]) {
				err = p.expected("a closing " + pair[1:])
			}
			return value, err
		}
	}
	m := p.take(word)
	if m == nil {
		return 0, p.expected("a value for " + f.path)
	}
	name := toConstantName(m[0])
	if value, ok := f.constants.value(name, true); ok {
		return value, nil
	}
	if value, err := strconv.ParseUint(strings.TrimRight(name, "UL"), 0, 64); err == nil {
		return value, nil
	}
	return 0, unknownName(m[0], f)
}
