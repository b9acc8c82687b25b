package paste

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
)

// lazy compiles on first use, so that commands other than the doctor do not pay for it.
func lazy(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// A phrase is a pattern in lower case, and what to do with a text that has it. Its groups follow the whole match.
type phrase struct {
	expr string
	act  func(r *reader, m match)
}

type match struct {
	groups []string
	// What is around it, as far as the next match.
	before, after string
}

// gateSize is the length of the text by which a phrase is found.
const gateSize = 3

// A phrasebook tries only the phrases that have some of their text in a line. Trying all would take minutes on a large log.
type phrasebook struct {
	phrases []phrase
	exprs   []*regexp.Regexp
	gates   [1 << 14][]gate
}

type gate struct {
	text   string
	phrase int
}

func slot(s string) int { return (int(s[0])<<9 ^ int(s[1])<<5 ^ int(s[2])*3) & (1<<14 - 1) }

// newPhrasebook compiles phrases. If they are for squeezed text, their spaces are only for the reader.
func newPhrasebook(squeezed bool, phrases ...[]phrase) *phrasebook {
	b := &phrasebook{phrases: slices.Concat(phrases...)}
	for i, p := range b.phrases {
		if squeezed {
			p.expr = squeeze(p.expr)
		}
		b.exprs = append(b.exprs, regexp.MustCompile(p.expr))
		tree, _ := syntax.Parse(p.expr, syntax.Perl)
		texts := required(tree)
		if shortest(texts) < gateSize {
			panic("paste: this phrase has too little fixed text: " + p.expr)
		}
		for _, text := range texts {
			b.gates[slot(text)] = append(b.gates[slot(text)], gate{text, i})
		}
	}
	return b
}

// squeeze makes a text the same wherever it was wrapped, in the middle of a word too.
func squeeze(text string) string { return strings.ReplaceAll(text, " ", "") }

// required returns texts of which every match has at least one.
func required(re *syntax.Regexp) (texts []string) {
	switch re.Op {
	case syntax.OpLiteral:
		return []string{strings.ToLower(string(re.Rune))}
	case syntax.OpCapture, syntax.OpPlus:
		return required(re.Sub[0])
	case syntax.OpConcat:
		for i, sub := range re.Sub {
			some := required(sub)
			if whole := beginnings(re.Sub[i:]); shortest(whole) > shortest(some) {
				some = whole
			}
			if shortest(some) > shortest(texts) {
				texts = some
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			some := required(sub)
			if some == nil {
				return nil
			}
			texts = append(texts, some...)
		}
	}
	return texts
}

// beginnings returns the ways in which a sequence can begin, as far as it is fixed.
// The parser takes common beginnings out of alternatives, and this puts them back.
func beginnings(sequence []*syntax.Regexp) (texts []string) {
	if len(sequence) == 0 {
		return []string{""}
	}
	switch re, rest := sequence[0], sequence[1:]; re.Op {
	case syntax.OpLiteral:
		for _, text := range beginnings(rest) {
			texts = append(texts, string(re.Rune)+text)
		}
		return texts
	case syntax.OpCapture, syntax.OpConcat:
		return beginnings(slices.Concat(re.Sub, rest))
	case syntax.OpEmptyMatch:
		return beginnings(rest)
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			texts = append(texts, beginnings(slices.Concat([]*syntax.Regexp{sub}, rest))...)
		}
		return texts
	case syntax.OpCharClass:
		if len(re.Rune) <= 8 && re.Rune[len(re.Rune)-1]-re.Rune[0] < 26 {
			for ends := range slices.Chunk(re.Rune, 2) {
				for c := ends[0]; c <= ends[1]; c++ {
					texts = append(texts, beginnings(slices.Concat([]*syntax.Regexp{{Op: syntax.OpLiteral, Rune: []rune{c}}}, rest))...)
				}
			}
			return texts
		}
	}
	return []string{""}
}

func shortest(texts []string) int {
	if texts == nil {
		return 0
	}
	return len(slices.MinFunc(texts, func(a, b string) int { return len(a) - len(b) }))
}

// read acts on each phrase that a text in lower case has, in the book's order.
func (b *phrasebook) read(r *reader, text string) {
	var room [16]int
	candidates := room[:0]
	for i := 0; i+gateSize <= len(text); i++ {
		for _, g := range b.gates[slot(text[i:])] {
			if strings.HasPrefix(text[i:], g.text) && !slices.Contains(candidates, g.phrase) {
				candidates = append(candidates, g.phrase)
			}
		}
	}
	if len(candidates) == 0 {
		return
	}
	slices.Sort(candidates)
	shape := shapeOf(text)
	for _, i := range candidates {
		if r.spent(try{b, i, shape}) {
			continue
		}
		all := b.exprs[i].FindAllStringSubmatchIndex(text, 16)
		for k, at := range all {
			m := match{before: text[:at[0]], after: text[at[1]:]}
			if k > 0 {
				m.before = text[all[k-1][1]:at[0]]
			}
			if k+1 < len(all) {
				m.after = text[at[1]:all[k+1][0]]
			}
			for ends := range slices.Chunk(at, 2) {
				m.groups = append(m.groups, text[max(ends[0], 0):max(ends[1], 0)])
			}
			b.phrases[i].act(r, m)
		}
	}
}

// A try is a phrase and the shape of a line.
type try struct {
	book   *phrasebook
	phrase int
	shape  uint64
}

// A log repeats its lines with other numbers. So a phrase is tried only maxTries times on lines of one shape.
const maxTries, maxShapes = 2000, 1 << 16

func (r *reader) spent(t try) bool {
	n, known := r.tries[t]
	if known || len(r.tries) < maxShapes {
		r.tries[t] = n + 1
	}
	return n >= maxTries
}

// shapeOf is the same for lines that differ only in their decimal and hexadecimal digits.
func shapeOf(text string) (shape uint64) {
	for _, c := range []byte(text) {
		if c > 'f' {
			shape = shape*131 + uint64(c)
		}
	}
	return shape
}
