//go:build unix && (!linux || race)

package protocol

import "syscall"

func readSocket(fd int, into []byte) (int, error)  { return syscall.Read(fd, into) }
func writeSocket(fd int, data []byte) (int, error) { return syscall.Write(fd, data) }
