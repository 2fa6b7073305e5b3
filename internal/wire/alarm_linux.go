package wire

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Alarm is a timer for microseconds. Go's own can be a millisecond late on Linux.
type Alarm struct {
	file *os.File
	raw  syscall.RawConn
	in   unix.ItimerSpec
	set  func(fd uintptr)
}

// NewAlarm returns an alarm that calls ring, on its own goroutine, after each Set.
func NewAlarm(ring func()) (*Alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	a := &Alarm{file: os.NewFile(uintptr(fd), "alarm")}
	a.raw, _ = a.file.SyscallConn() // this fails only for a nil file
	a.set = func(fd uintptr) {
		_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&a.in)), 0, 0, 0)
	}
	go func() {
		// Setting the timer clears it, so it need not be read.
		_ = a.raw.Read(func(uintptr) bool {
			ring()
			return false
		})
	}()
	return a, nil
}

// Set makes the alarm ring after d, which must be positive. Calls must not overlap.
func (a *Alarm) Set(d time.Duration) {
	a.in.Value = unix.NsecToTimespec(int64(d))
	_ = a.raw.Control(a.set)
}

// Close stops the alarm. It must not be called by ring.
func (a *Alarm) Close() { _ = a.file.Close() }
