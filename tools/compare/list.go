package main

import (
	"fmt"
	"slices"
	"strings"
)

// A list is a flag with commas. An empty one has everything.
type list []string

func (l *list) String() string { return strings.Join(*l, ",") }

func (l *list) Set(text string) error {
	*l = strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " "))
	return nil
}

func (l list) has(name string) bool { return len(l) == 0 || slices.Contains(l, name) }

func (l list) within(flag string, known ...string) error {
	for _, name := range l {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s %q is none of %s", flag, name, strings.Join(known, ", "))
		}
	}
	return nil
}
