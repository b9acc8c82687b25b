package progress

// Drive steps the tasks until over reports true, and then does too. It gives up
// when polling no longer pays, and the caller should leave the tasks to the workers.
// The caller has entered them all.
func Drive(tasks []*Task, streaming bool, over func() bool) bool {
	pool, uncounted := tasks[0].pool, int32(1)
	if streaming {
		uncounted = 0
		pool.busy.Add(1)
		defer pool.busy.Add(-1)
	}
	spin := tasks[0].Spin(streaming)
	for {
		for _, t := range tasks {
			t.attend()
		}
		done, again := false, true
		for greedy := false; !done && again && !greedy; greedy = spin.Greedy() {
			all, idle := Waiting, true
			for _, t := range tasks {
				status := t.job.Step(1)
				all, idle = all|status, idle && status == Idle
			}
			if all&Moved != 0 {
				spin.Moved(all)
			}
			done = over()
			again = done || all&Moved != 0 || !idle && spin.Again()
		}
		// Others may wait for these tasks too, and must not for a goroutine that makes way.
		for _, t := range tasks {
			t.leave()
		}
		if spin.Greedy() && (streaming || !done) {
			spin.pause(uncounted)
		}
		if done || !again {
			return done
		}
	}
}
