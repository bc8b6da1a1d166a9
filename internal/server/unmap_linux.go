package server

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// UnmapStartup takes the binary's read-only pages out of the resident set.
// Initialising the libraries touches most of them once, and few are needed
// again; those come back from the page cache.
func UnmapStartup() {
	binary, err := os.Executable()
	if err != nil {
		return
	}
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return
	}
	var start, end uintptr
	ours := false
	for line := range strings.Lines(string(smaps)) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"): // a mapping's first line
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			ours = err == nil && strings.HasPrefix(fields[1], "r-") && strings.HasSuffix(line, " "+binary+"\n")
		case fields[0] == "Anonymous:":
			// A page that a loader or a debugger has changed could not come back.
			ours = ours && fields[1] == "0"
		case fields[0] == "Swap:" && fields[1] == "0" && ours:
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, end-start, syscall.MADV_DONTNEED)
		}
	}
}
