//go:build interop && image && linux

package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// runningImage is a container under runc: read-only, with no capabilities, and in a network of its own.
type runningImage struct {
	t       *testing.T
	dir, id string
	cmd     *exec.Cmd
}

// run starts the image's own command as UID:GID, and waits for its own health check.
func (img image) run(t *testing.T, user string, volumes map[string]string, env ...string) *runningImage {
	t.Helper()
	c := &runningImage{t: t, dir: t.TempDir()}
	c.id = fmt.Sprintf("sidecar-test-%d-%s", os.Getpid(), filepath.Base(c.dir))
	quote := func(list []string) []byte {
		text, err := json.Marshal(list)
		check(t, err)
		return text
	}
	var mounts string
	for target, source := range volumes {
		mounts += fmt.Sprintf(`,{"destination":%q,"source":%q,"type":"bind","options":["bind"]}`, target, source)
	}
	uid, gid, _ := strings.Cut(user, ":")
	write(t, c.dir+"/config.json", fmt.Sprintf(`{
		"ociVersion": "1.0.2",
		"root": {"path": %q, "readonly": true},
		"process": {"user": {"uid": %s, "gid": %s}, "args": %s, "env": %s, "cwd": "/", "capabilities": {}, "noNewPrivileges": true},
		"mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"} %s],
		"linux": {"namespaces": [{"type": "pid"}, {"type": "network"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"}]}
	}`, img.rootfs, uid, gid, quote(slices.Concat(img.config.Entrypoint, img.config.Cmd)), quote(slices.Concat(img.config.Env, env)), mounts))

	c.cmd = c.runc("run", "--bundle", c.dir, "--pid-file", c.dir+"/pid", c.id)
	logTo(t, c.cmd)
	check(t, c.cmd.Start())
	t.Cleanup(func() {
		_ = exec.Command("runc", "--root", c.dir+"/state", "delete", "--force", c.id).Run() // gone already, after stop
		_ = c.cmd.Wait()
	})
	c.waitFor(img.config.Healthcheck.Test[1:]...)
	return c
}

func (c *runningImage) runc(args ...string) *exec.Cmd {
	return command(c.t, c.dir, "runc", append([]string{"--root", c.dir + "/state"}, args...)...)
}

func (c *runningImage) exec(args ...string) (string, error) {
	return output(c.runc(append([]string{"exec", c.id}, args...)...))
}

func (c *runningImage) waitFor(args ...string) {
	c.t.Helper()
	eventually(c.t, strings.Join(args, " "), func() bool {
		_, err := c.exec(args...)
		return err == nil
	})
}

// stop sends SIGTERM, and wants the exit code 0.
func (c *runningImage) stop() {
	c.t.Helper()
	_, err := output(c.runc("kill", c.id, "TERM"))
	check(c.t, err)
	check(c.t, c.cmd.Wait())
}

// proc returns the path of one of the sidecar's files under /proc.
func (c *runningImage) proc(name string) string {
	return filepath.Join("/proc", read(c.t, c.dir+"/pid"), name)
}

// inNetwork opens a socket in the container's network.
func inNetwork[T any](c *runningImage, open func() (T, error)) (socket T, err error) {
	network, err := os.Open(c.proc("ns/net"))
	if err != nil {
		return socket, err
	}
	defer network.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so that the thread ends with this goroutine
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}
