package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wagglemq/waggle/interop/peers"
)

// meter takes what a round costs the brokers and the driver, from the kernel.
type meter struct {
	brokers peers.Cluster
	driver  int

	brokerCPU, driverCPU time.Duration
	peakMiB              float64
	err                  error
}

func (m *meter) start() {
	for _, b := range m.brokers {
		const resetPeak = "5"
		m.err = errors.Join(m.err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", b.Pid()), []byte(resetPeak), 0))
		m.brokerCPU -= m.cpuTime(b.Pid())
	}
	m.driverCPU = -m.cpuTime(m.driver)
}

func (m *meter) stop() {
	m.driverCPU += m.cpuTime(m.driver)
	for _, b := range m.brokers {
		m.brokerCPU += m.cpuTime(b.Pid())
		peak, err := residentMiB(b.Pid(), "VmHWM")
		m.peakMiB, m.err = m.peakMiB+peak, errors.Join(m.err, err)
	}
}

func (m *meter) round(deliveries int64, seconds float64) (round, error) {
	if deliveries == 0 {
		return nil, errors.New("nothing was delivered: the round is too short")
	}
	n := float64(deliveries)
	return round{
		rate.key: n / seconds, memory.key: m.peakMiB,
		cpu.key: m.brokerCPU.Seconds() * 1e6 / n, driverCPU.key: m.driverCPU.Seconds() * 1e6 / n,
	}, m.err
}

// cpuTime returns a process's user and system time, over all its threads.
func (m *meter) cpuTime(pid int) time.Duration {
	clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
	var t unix.Timespec
	m.err = errors.Join(m.err, unix.ClockGettime(clock, &t))
	return time.Duration(t.Nano())
}

func residentMiB(pid int, field string) (float64, error) {
	kib, err := strconv.ParseFloat(strings.TrimSuffix(procField(fmt.Sprintf("/proc/%d/status", pid), field), " kB"), 64)
	if err != nil {
		return 0, fmt.Errorf("process %d shows no %s: has it exited?", pid, field)
	}
	return kib / 1024, nil
}

// procField returns the value on a line "name: value", or "".
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
