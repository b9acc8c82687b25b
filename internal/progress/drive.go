package progress

import "time"

// A Driver steps tasks in a goroutine that waits for them.
type Driver struct {
	courtesyAt time.Duration
}

// Finish ends a spin that has had its answer, and reports whether it is time for Courtesy.
func (d *Driver) Finish(s *Spin) bool {
	s.Moved(Moved)
	if s.clock <= d.courtesyAt {
		return false
	}
	d.courtesyAt = s.clock + courtesyEvery
	return true
}

// Courtesy gives other work a chance, for a caller that polls the task again and again.
func (t *Task) Courtesy() { t.pool.courtesy(1) }

// Drive steps the tasks until over reports true, and then does too. It gives up
// when polling no longer pays, and the caller should leave the tasks to the workers.
// The caller has entered them all.
func (d *Driver) Drive(tasks []*Task, streaming bool, over func() bool) bool {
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
		for !done && again && spin.clock <= d.courtesyAt {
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
		if spin.clock > d.courtesyAt {
			pool.courtesy(uncounted)
			d.courtesyAt = Now() + courtesyEvery
		}
		if done || !again {
			return done
		}
	}
}
