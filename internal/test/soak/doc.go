// Package soak keeps real processes working on one another's memory while they
// are killed, frozen, restarted and cut off. It looks for a hang, a wrong byte,
// an atomic lost or doubled, a late write, and a leak. It has only tests, and
// uses only the public API.
package soak
