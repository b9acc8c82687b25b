package dl

import (
	"sync"
	"sync/atomic"
)

// A Guard keeps a library from leaving changes in the process's environment and signal handlers. Other libraries
// rely on both, and Go cannot recover from a nil pointer once a library has taken SIGSEGV. A Guard undoes only what
// it can trace to its library, so what another thread changes meanwhile stays.
type Guard struct {
	// Prefixes begin the names of the variables that the library and those beneath it set, and of those that Adjust does.
	Prefixes []string
	// Files are parts of the names of the library's files. They matter where something else has loaded it first.
	Files []string
	// Adjust, if set, changes the variables that the library sees.
	Adjust func(variables map[string]string)

	mu        sync.Mutex
	variables map[string]string // that the library has set, and sees again in later calls
	array     cArray            // that it sees them in
	loaded    map[string]bool   // the files that Start has brought into the process
	displaced [signals]*disposition
	intrudes  atomic.Bool // says that displaced has an entry
}

// Start is Run for the calls that load and start the library. It takes the files that they load for the library's.
func (g *Guard) Start(calls func()) {
	g.Run(func() {
		before := codeMappings()
		calls()
		g.adopt(before, codeMappings())
	})
}

// Run runs calls into the library, which must not use the Guard again.
// Other threads see the library's variables until it returns.
func (g *Guard) Run(calls func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	handlers := dispositions()
	defer g.restoreHandlers(&handlers)
	g.withVariables(calls)
}

// Close runs calls that close something of the library's. Those may put back the handlers that the library once
// replaced, over newer ones. They may also take long, so they hold up no other call, and see no adjusted variables.
func (g *Guard) Close(calls func()) {
	if !g.intrudes.Load() {
		calls()
		return
	}
	g.mu.Lock()
	handlers := dispositions()
	g.mu.Unlock()
	calls()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.restoreHandlers(&handlers)
}
