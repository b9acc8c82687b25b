// Package soak keeps real processes working on one another's memory while they
// are killed, frozen, restarted and cut off. It looks for hangs, wrong bytes,
// atomics that are lost or doubled, late writes and leaks, through the public API alone.
package soak
