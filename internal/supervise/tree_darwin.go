package supervise

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func listProcesses() (all []member) {
	const stopped, zombie = 4, 5
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range processes {
		if p := &processes[i]; p.Proc.P_stat != zombie {
			pid := int(p.Proc.P_pid)
			text, _ := unix.SysctlRaw("kern.procargs2", pid) // its arguments and environment, unless it is another user's
			all = append(all, member{
				pid: pid, parent: int(p.Eproc.Ppid), began: time.Unix(p.Proc.P_starttime.Unix()),
				frozen: p.Proc.P_stat == stopped, environ: strings.Split(string(text), "\x00"),
			})
		}
	}
	return all
}
