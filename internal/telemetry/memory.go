package telemetry

import (
	"fmt"
	"os"
	"runtime/metrics"
)

// residentBytes returns the process's resident memory. Where there is no
// /proc, what the Go runtime holds is close to it, because there is no cgo.
func residentBytes() int64 {
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		var virtualPages, residentPages int64
		if _, err := fmt.Sscan(string(statm), &virtualPages, &residentPages); err == nil {
			return residentPages * int64(os.Getpagesize())
		}
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
