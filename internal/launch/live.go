package launch

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// A LiveRun is a `sidecar run` that goes on on this machine.
type LiveRun struct {
	ID  string `json:"run_id"`
	Dir string `json:"dir"`
	// Admin is the address of its status.
	Admin string `json:"admin"`
}

// Publish lets [LiveRuns] find r until withdraw is called or the process ends. A run that cannot be found runs all the same.
func (r LiveRun) Publish(environ []string) (withdraw func()) {
	dir := ownPath(environ, "live")
	if os.MkdirAll(dir, 0o700) != nil {
		return func() {}
	}
	f, err := os.CreateTemp(dir, "")
	if err != nil {
		return func() {}
	}
	_ = errors.Join(syscall.Flock(int(f.Fd()), syscall.LOCK_EX), json.NewEncoder(f).Encode(r))
	return func() { _ = errors.Join(os.Remove(f.Name()), f.Close()) }
}

// LiveRuns returns the published runs, and forgets those that were killed.
func LiveRuns(environ []string) (runs []LiveRun) {
	dir := ownPath(environ, "live")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		var r LiveRun
		switch {
		case json.NewDecoder(f).Decode(&r) != nil: // it is being written
		case syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil:
			_ = os.Remove(f.Name())
		default:
			runs = append(runs, r)
		}
		_ = f.Close()
	}
	return runs
}
