//go:build !race

package rawsocket

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are recvfrom and sendto, because read and write pass through the checks of the file layer first.

func readCall(fd int, into []byte) (int, error) { return rawCall(unix.SYS_RECVFROM, fd, into, 0) }

func writeCall(fd int, data []byte) (int, error) {
	return rawCall(unix.SYS_SENDTO, fd, data, unix.MSG_NOSIGNAL)
}

func rawCall(call uintptr, fd int, data []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
