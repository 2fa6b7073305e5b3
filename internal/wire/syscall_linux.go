package wire

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so the scheduler need not be told of these calls.
// recvfrom and sendto also skip the file layer that read and write go through.

func receive(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, err := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	return int(n), err
}

func send(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, err := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), err
}

// Unacknowledged returns the number of bytes that the kernel has yet to get to a TCP peer.
func (c *Conn) Unacknowledged() (n int64) {
	_ = c.raw.Control(func(fd uintptr) {
		// After a reset the count stays as it was.
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State != unix.BPF_TCP_CLOSE {
			queued, _ := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
			n = int64(queued)
		}
	})
	return n
}
