package app

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hashfold/hashfold/internal/config"
)

// listen opens the port or socket that the named setting gives.
func listen(setting, addr string, mode config.Mode) (net.Listener, error) {
	var (
		ln  net.Listener
		err error
	)
	if config.IsSocket(addr) {
		ln, err = listenSocket(addr, fs.FileMode(mode))
	} else {
		ln, err = net.Listen("tcp", addr)
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use: stop what holds it, or choose another address with --%s", addr, setting)
	case err != nil:
		return nil, fmt.Errorf("--%s: %w", setting, err)
	}
	return ln, nil
}

func listenSocket(path string, mode fs.FileMode) (net.Listener, error) {
	removeDeadSocket(path)
	if mode != 0 {
		// A chmod afterwards would leave a moment in which anyone could connect.
		// The umask is the whole process's, but nothing else makes files at start.
		defer syscall.Umask(syscall.Umask(int(fs.ModePerm &^ mode)))
	}
	return net.Listen("unix", path)
}

// removeDeadSocket clears away what a killed proxy left, and nothing else.
func removeDeadSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(path)
	}
}

// reach ranks who can connect to a listener: those with rights to a file, this
// machine, or others too.
func reach(addr net.Addr) int {
	switch tcp, ok := addr.(*net.TCPAddr); {
	case !ok:
		return 0
	case tcp.IP.IsLoopback():
		return 1
	}
	return 2
}
