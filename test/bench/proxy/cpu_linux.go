package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime reads a process's CPU clock, as clock_getcpuclockid(3) finds it.
// /proc counts in steps of 10 ms, which is too coarse for a short window.
func cpuTime(pid int) (time.Duration, error) {
	const scheduled = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|scheduled), &t)
	return time.Duration(t.Nano()), err
}
