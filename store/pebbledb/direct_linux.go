package pebbledb

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// setDirect reports whether the file's writes now bypass the page cache.
func setDirect(file vfs.File, direct bool) bool {
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	if err != nil {
		return false
	}
	if flags &^= unix.O_DIRECT; direct {
		flags |= unix.O_DIRECT
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return direct && err == nil
}

func refusesDirect(err error) bool { return errors.Is(err, unix.EINVAL) }
