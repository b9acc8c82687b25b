package hints

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// binary has the operators of C that programs make hints with, loosest first.
var binary = []struct {
	sign  string
	apply func(a, b uint64) uint64
}{
	{"|", func(a, b uint64) uint64 { return a | b }},
	{"&", func(a, b uint64) uint64 { return a & b }},
	{"<<", func(a, b uint64) uint64 { return a << b }},
	{"*", func(a, b uint64) uint64 { return a * b }},
}

// expression reads a field's value, made with the operators from a level on.
func (p *parser) expression(f *field, level int) (uint64, error) {
	if level == len(binary) {
		return p.operand(f)
	}
	op := binary[level]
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
	name := capitals(m[0])
	if value, ok := f.takes.value(name, true); ok {
		return value, nil
	}
	if value, err := strconv.ParseUint(strings.TrimRight(name, "UL"), 0, 64); err == nil {
		return value, nil
	}
	return 0, unknownName(m[0], f)
}

// unknownName explains a word that is no constant of a field, or with nil of just one field.
func unknownName(word string, of *field) error {
	name := capitals(word)
	switch found := homes(name); {
	case of == nil && len(found) > 1:
		return fmt.Errorf("%q could be FI_%s or FI_%s", word, found[0].takes.prefix+name, found[1].takes.prefix+name)
	case of != nil && found != nil && strings.HasPrefix(name, "FI_"):
		// C compiles this mistake, and libfabric reads the bit as another.
		return fmt.Errorf("%s belongs in %s, not in %s", name, found[0].path, of.path)
	case of != nil && of.takes == nil:
		return fmt.Errorf("%s takes a number of up to 64 bits, not %.40q", of.path, word)
	}
	var known []string
	for _, f := range fields {
		for constant := range f.takes.all() {
			switch {
			case of != nil && f != of:
			case strings.HasPrefix(name, "FI_"):
				known = append(known, "FI_"+constant)
			default:
				known = append(known, strings.ToLower(constant), strings.ToLower(strings.TrimPrefix(constant, f.takes.prefix)))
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
	return fmt.Errorf("%.40q is no field that can be given; the nearest is %s", path, nearest(path, known))
}
