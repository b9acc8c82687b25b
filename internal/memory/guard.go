package memory

// Guard runs f, and reports false if it touched memory that is not there.
func Guard(f func()) bool { return guard(f) }
