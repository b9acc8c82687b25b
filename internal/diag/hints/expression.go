package hints

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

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

// unknownName returns the error for a word that is not a constant of the field.
// If of is nil, the word stood alone and belongs to no field, or to several.
func unknownName(word string, of *field) error {
	name := toConstantName(word)
	switch found := fieldsWith(name); {
	case of == nil && len(found) > 1:
		return fmt.Errorf("%q could be FI_%s or FI_%s", word, found[0].constants.prefix+name, found[1].constants.prefix+name)
	case of != nil && found != nil && strings.HasPrefix(name, "FI_"):
		// C compiles this mistake, and libfabric reads the bit as another.
		return fmt.Errorf("%s belongs in %s, not in %s", name, found[0].path, of.path)
	case of != nil && of.constants == nil:
		return fmt.Errorf("%s takes a number of up to 64 bits, not %.40q", of.path, word)
	}
	var known []string
	for _, f := range fields {
		for constant := range f.constants.all() {
			switch {
			case of != nil && f != of:
			case strings.HasPrefix(name, "FI_"):
				known = append(known, "FI_"+constant)
			default:
				known = append(known, strings.ToLower(constant), strings.ToLower(strings.TrimPrefix(constant, f.constants.prefix)))
			}
		}
	}
	if of != nil {
		return fmt.Errorf("%.40q is no value of %s; the nearest is %s", word, of.path, nearest(word, known))
	}
	known = append(known, "rxm", "rxd", "xrc", "stx", "srx")
	return fmt.Errorf("%.40q is no hint; the nearest is %s (a provider is given as provider=NAME)", word, nearest(word, known))
}

func unknownField(path string) error {
	var known []string
	for _, f := range fields {
		known = slices.Concat(known, f.spellings())
	}
	return fmt.Errorf("%.40q is not a field that can be set; the nearest is %s", path, nearest(path, known))
}
