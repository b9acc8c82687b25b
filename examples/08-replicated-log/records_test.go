package main

import (
	"bytes"
	"slices"
	"testing"
)

func logOf(epoch uint64, texts ...string) (r records) {
	for _, text := range texts {
		r.add(epoch, text)
	}
	return r
}

func TestALogEndsBeforeATornOrAStaleRecord(t *testing.T) {
	whole, first := logOf(1, "one", "two", "six"), len(logOf(1, "one").bytes)
	for at := first; at < 2*first; at++ {
		torn := bytes.Clone(whole.bytes)
		torn[at] ^= 1
		if !slices.Equal(parse(torn).texts, []string{"one"}) {
			t.Errorf("with byte %d wrong: got %q", at, parse(torn).texts)
		}
	}
	next := logOf(1, "one")
	next.add(2, "ten")
	copy(whole.bytes, next.bytes)
	if !slices.Equal(parse(whole.bytes).texts, next.texts) {
		t.Errorf("over an old leader's records: got %q", parse(whole.bytes).texts)
	}
	if !next.newer(whole) || whole.newer(next) {
		t.Error("the longer log of an earlier epoch wins")
	}
}
