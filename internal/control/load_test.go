package control

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLoadFollowsCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var commands uint64
		p := &Pool{gauge: gauge{commands: func() uint64 { return commands }}}
		for _, step := range []struct {
			what     string
			after    time.Duration
			commands uint64
			want     Load
		}{
			{"the first look", 0, 0, Unmeasured},
			{"an operator's commands", 60 * time.Millisecond, 20, Idle},
			{"clients", 100 * time.Millisecond, 50, Busy},
			{"a lull", 2 * time.Second, 0, Busy},
			{"quiet", time.Second, 0, Idle},
			{"an hour later", time.Hour, 1000, Unmeasured},
		} {
			time.Sleep(step.after)
			commands += step.commands
			equal(t, step.what, p.Load(), step.want)
		}
	})
}
