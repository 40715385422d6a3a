package bench

import (
	"syscall"
	"time"
)

// sleep is finer than time.Sleep, which an idle Go process rounds up to whole
// milliseconds. At a fixed rate that would count as the broker's latency.
func sleep(d time.Duration) {
	if d <= 0 || d > time.Millisecond {
		end := time.Now().Add(d)
		time.Sleep(d - time.Millisecond)
		d = time.Until(end)
	}
	for left := syscall.NsecToTimespec(int64(d)); d > 0; {
		if err := syscall.Nanosleep(&left, &left); err != syscall.EINTR {
			return
		}
	}
}
