package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"agent-sidecar/checkpoint"
)

const maxPrepare = time.Minute

// prepare runs the operator's command. The checkpoint goes ahead whatever becomes of it.
func (o *Options) prepare(ctx context.Context, trigger checkpoint.Trigger, limit time.Duration) {
	p := Preparation{Start: time.Now(), Trigger: trigger}
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The output may quote the workspace, so it stays out of the log.
	output := filepath.Join(o.Save.StateDir, "prepare.log")
	err := o.runPrepare(timed, output)
	var exit *exec.ExitError
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return // the final checkpoint runs it again
	case timed.Err() != nil:
		p.Err = fmt.Errorf("killed after its limit of %v; its output is in %s", limit.Round(time.Millisecond), output)
	case errors.As(err, &exit):
		p.Err = fmt.Errorf("%w; its output is in %s", err, output)
	default:
		p.Err = err
	}
	p.End = time.Now()
	o.Observer.Prepared(p)
}

func (o *Options) runPrepare(ctx context.Context, output string) error {
	out, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	cmd := exec.CommandContext(ctx, o.Prepare[0], o.Prepare[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = o.Save.Workspace, out, out
	// A nil Env would hand it the store's credentials.
	cmd.Env = append([]string{}, o.PrepareEnv...)
	// Killing the whole group keeps a script's children from writing on during the read.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd.Run()
}
