package dl

import (
	"sync"
	"sync/atomic"
)

// A Guard keeps a library from leaving changes in the process's environment and signal handlers. Other libraries
// rely on both, and Go cannot recover from a nil pointer once a library has taken SIGSEGV. A Guard undoes only what
// it can trace to its library, so what another thread changes meanwhile stays.
type Guard struct {
	// Prefixes match the names of the variables that the library, its dependencies or Adjust may set.
	Prefixes []string
	// Files are parts of the names of the library's files. They matter where something else has loaded it first.
	Files []string
	// Adjust, if set, changes the variables that the library sees.
	Adjust func(variables map[string]string)

	mu           sync.Mutex
	variables    map[string]string         // what the library has set, and sees again in later calls
	array        cArray                    // the environment that the library sees
	loaded       map[string]bool           // the files that Start has brought into the process
	displaced    [signalLimit]*disposition // the handlers that the library has replaced, and may put back
	setsHandlers atomic.Bool               // displaced has an entry
}

// Start is Run for the calls that load and start the library. Every file that they load counts as part of the library.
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

// Close runs calls that close one of the library's objects. Such calls may restore handlers that the library
// once replaced, over newer ones, which Close undoes. They may also be slow, so Close runs them
// without the lock, and they see no adjusted variables.
func (g *Guard) Close(calls func()) {
	if !g.setsHandlers.Load() {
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
