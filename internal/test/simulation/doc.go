// Package simulation runs two whole nodes in simulated time, over a simulated network, disks and GPUs.
// Clients drive the public API, and every result is checked against a model of the memory.
// One seed decides every choice, so a failure can be replayed. The package has only tests.
package simulation
