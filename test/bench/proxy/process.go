package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// site is what a peer is started in front of.
type site struct {
	upstream  string
	protocol  protocol
	hold      bool
	workspace string // to checkpoint, if any
}

// process is a running peer.
type process struct {
	address string
	dir     string
	cmd     *exec.Cmd // nil for a direct connection
	exited  chan struct{}
	// err is the first failure to read its usage.
	err error
}

// start runs a peer in a directory of its own under parent, and returns once it listens.
func start(ctx context.Context, p peer, at site, parent string) (*process, error) {
	if p.program == "" {
		return &process{address: at.upstream}, nil
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	proc := &process{address: free.Addr().String(), exited: make(chan struct{})}
	_ = free.Close()
	if proc.dir, err = os.MkdirTemp(parent, "peer"); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(proc.address)
	fill := strings.NewReplacer("LISTEN", proc.address, "PORT", port, "UPSTREAM", at.upstream, "MODEL", at.protocol.litellmModel, "BASE", at.protocol.litellmBase).Replace
	if err := os.WriteFile(filepath.Join(proc.dir, p.file), []byte(fill(p.config)), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(proc.dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(p.program)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = proc.dir, append([]string{"HOME=" + proc.dir}, p.env...), log, log
	for _, arg := range p.args {
		cmd.Args = append(cmd.Args, fill(arg))
	}
	if p.traces {
		cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://"+at.upstream+"/v1/traces")
	}
	if p.sidecar && at.hold {
		cmd.Args = append(cmd.Args, "--hold", "1h")
	}
	stored := []string{"--store", "store", "--state-dir", "state", "--run-id", "bench", "--workspace"}
	if at.workspace != "" { // nothing is saved until it is asked for
		cmd.Args = append(append(cmd.Args, stored...), at.workspace, "--step-checkpoints=false")
	} else if p.journal {
		cmd.Args = append(append(cmd.Args, stored...), "workspace")
		if err := os.Mkdir(filepath.Join(proc.dir, "workspace"), 0o700); err != nil {
			return nil, err
		}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	proc.cmd = cmd
	go func() {
		_ = cmd.Wait()
		close(proc.exited)
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, 3*time.Minute, errors.New("it does not listen"))
	defer cancel()
	for {
		if conn, err := net.Dial("tcp", proc.address); err == nil {
			_ = conn.Close()
			return proc, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return nil, proc.stop(context.Cause(ctx))
		case <-proc.exited:
			return nil, proc.stop(errors.New("it exited"))
		}
	}
}

// stop ends the peer, and adds the end of its log to a failure.
func (p *process) stop(failure error) error {
	if p.cmd == nil {
		return failure
	}
	defer os.RemoveAll(p.dir)
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(30*time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
	<-p.exited
	if failure = errors.Join(failure, p.err); failure == nil {
		return nil
	}
	log, _ := os.ReadFile(filepath.Join(p.dir, "log"))
	return fmt.Errorf("%w\n%s", failure, log[max(len(log)-2000, 0):])
}

// usage is summed over a peer's processes.
type usage struct {
	cpu            time.Duration
	resident, peak uint64
}

func (p *process) usage() (u usage) {
	if p.cmd == nil {
		return u
	}
	all, err := procfs.AllProcs()
	p.err = errors.Join(p.err, err)
	for _, member := range all {
		if stat, err := member.Stat(); err != nil || stat.PID != p.cmd.Process.Pid && stat.PPID != p.cmd.Process.Pid {
			continue
		}
		status, err := member.NewStatus()
		cpu, cpuErr := cpuTime(member.PID)
		p.err = errors.Join(p.err, err, cpuErr)
		u.cpu, u.resident, u.peak = u.cpu+cpu, u.resident+status.VmRSS, u.peak+status.VmHWM
	}
	return u
}
