//go:build unix && (!linux || race)

package rawsocket

import "syscall"

func readCall(fd int, into []byte) (int, error)  { return syscall.Read(fd, into) }
func writeCall(fd int, data []byte) (int, error) { return syscall.Write(fd, data) }
