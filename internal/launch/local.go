package launch

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
)

// uniqueLength is that of the random end of a name.
const uniqueLength = 6

// Local fills in what a laptop or a CI job has no reason to set: the current
// directory as the workspace, a new run id, and a store, a state directory and
// a log in the user's own state directory. cleanup removes what is of no use afterwards.
func Local(cfg *config.Config, environ []string, checkpoints bool) (cleanup func(), err error) {
	cleanup = func() {}
	now := time.Now()
	unique := strings.ToLower(rand.Text()[:uniqueLength])
	cfg.RunID = cmp.Or(cfg.RunID, now.Format("20060102-150405-")+unique)
	if err := checkpoint.CheckRunID(cfg.RunID); err != nil {
		return cleanup, cfg.Invalid("run_id", err)
	}
	place := func(setting *string, dir, name string) {
		switch dir = ownPath(environ, dir); {
		case *setting != "" || err != nil:
		case dir == "":
			err = errors.New("neither HOME nor XDG_STATE_HOME is set; set one, or give --log-file, --store and --state-dir")
		default:
			*setting = filepath.Join(dir, name)
			if err = os.MkdirAll(dir, 0o700); err != nil {
				err = fmt.Errorf("%w; set XDG_STATE_HOME to a directory that can be written", err)
			}
		}
	}
	place(&cfg.LogFile, "logs", cfg.RunID+".log")
	if !checkpoints {
		cfg.Workspace, cfg.Store = "", ""
		return cleanup, err
	}
	cfg.Workspace = cmp.Or(cfg.Workspace, ".")
	cfg.KeepEveryStep = !cfg.IsSet("keep_last") && !cfg.IsSet("keep_hourly")
	place(&cfg.Store, "checkpoints", "")
	if cfg.StateDir == "" {
		// It is new each time, so that no marker can tie tomorrow's workspace to today's history.
		place(&cfg.StateDir, "state", cfg.RunID+"-"+unique)
		cleanup = func() { removeState(cfg.StateDir) }
	}
	return cleanup, err
}

// ownPath returns a path in the user's state directory, or "" if the user has no home.
func ownPath(environ agents.Env, name string) string {
	home := environ.Get("XDG_STATE_HOME")
	if user := environ.Get("HOME"); !filepath.IsAbs(home) && user != "" {
		home = filepath.Join(user, ".local", "state")
	}
	if home == "" {
		return ""
	}
	return filepath.Join(home, "agent-sidecar", name)
}

// OwnStore returns the store that [Local] chooses, or "" if the user has no home.
func OwnStore(environ []string) string { return ownPath(environ, "checkpoints") }

// removeState keeps the user's own files, if any were moved there.
func removeState(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != handoff.AsideDir {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // only a cache is left behind
		}
	}
	_ = os.Remove(dir) // only if it is empty
}

// Died reports whether a `sidecar run` of this run was killed on this machine, and none is running here.
func Died(environ []string, runID string) (died bool) {
	all := ownPath(environ, "state")
	entries, _ := os.ReadDir(all)
	for _, entry := range entries {
		dir := filepath.Join(all, entry.Name())
		if unique, ok := strings.CutPrefix(entry.Name(), runID+"-"); ok && len(unique) == uniqueLength {
			state, err := handoff.OpenStateDir(dir)
			if err != nil {
				return false
			}
			died = state.Close() == nil
		}
	}
	return died
}
