//go:build !linux

package wire

import (
	"errors"
	"syscall"
)

func receive(fd uintptr, p []byte) (int, syscall.Errno) { return result(syscall.Read(int(fd), p)) }

func send(fd uintptr, p []byte) (int, syscall.Errno) { return result(syscall.Write(int(fd), p)) }

func result(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

// Unacknowledged returns 0, since only Linux is asked what it has yet to get to the peer.
func (*Conn) Unacknowledged() int64 { return 0 }
