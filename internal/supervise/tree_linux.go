package supervise

import (
	"time"

	"github.com/prometheus/procfs"
)

func listProcesses() (all []member) {
	const tick = 10 * time.Millisecond
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	system, _ := fs.Stat() // without it all processes seem old
	processes, _ := fs.AllProcs()
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil && stat.State != "Z" {
			environ, _ := p.Environ() // another user's cannot be read
			all = append(all, member{
				pid: p.PID, parent: stat.PPID, began: time.Unix(int64(system.BootTime), 0).Add(time.Duration(stat.Starttime) * tick),
				frozen: stat.State == "T", environ: environ,
			})
		}
	}
	return all
}
