//go:build !linux

package redisserver

import (
	"syscall"
	"time"
)

func childAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// awaitStopped gives SIGSTOP time to arrive: there is no portable waitid.
func awaitStopped(int) error {
	time.Sleep(20 * time.Millisecond)
	return nil
}
