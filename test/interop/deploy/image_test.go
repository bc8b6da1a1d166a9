//go:build interop && image && linux

package deploy_test

import (
	"context"
	"debug/elf"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
)

const (
	caRoots = "/etc/ssl/certs/ca-certificates.crt"
	// The container's network is its own, so a fixed port is free.
	modelAddress = "127.0.0.1:8443"
)

// image is a built image: its root filesystem, and how it asks to be run.
type image struct {
	rootfs string
	config struct {
		User                 string
		Env, Entrypoint, Cmd []string
		Healthcheck          struct{ Test []string }
	}
}

// TestImage builds the Dockerfile with no network, and runs the result. It
// needs root, buildah, runc and a static busybox. BUILD_TAGS is passed on.
func TestImage(t *testing.T) {
	model := httptest.NewTLSServer(nil)
	model.Close() // only its certificate is wanted so far
	tags := os.Getenv("BUILD_TAGS")
	img := buildImage(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: model.Certificate().Raw})), tags)

	t.Run("holds a static binary and little else", func(t *testing.T) {
		var files []string
		check(t, filepath.WalkDir(img.rootfs, func(name string, entry os.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(name, img.rootfs))
			}
			return err
		}))
		if want := []string{"/LICENSE", caRoots, "/usr/local/bin/sidecar"}; !slices.Equal(files, want) {
			t.Fatalf("the image holds %q, want %q", files, want)
		}
		program, err := elf.Open(img.rootfs + files[2])
		check(t, err)
		defer program.Close()
		if program.Section(".interp") != nil {
			t.Error("the binary needs a dynamic loader")
		}
		info, err := os.Stat(img.rootfs + files[2])
		check(t, err)
		t.Logf("the binary has %.1f MB", float64(info.Size())/1e6)
	})

	t.Run("serves as it comes", func(t *testing.T) {
		c := img.run(t, img.config.User, nil, "SIDECAR_UPSTREAM=https://"+modelAddress)
		if status := read(t, c.proc("status")); !strings.Contains(status, "Uid:\t65532\t") {
			t.Errorf("the sidecar does not run as 65532:\n%s", status)
		}
		wantError(t, os.WriteFile(c.proc("root/workspace/file"), nil, 0o600), "read-only file system")
		if version, err := c.exec("sidecar", "version"); err != nil || !strings.Contains(version, "v1.2.3") {
			t.Errorf("the version is %q: %v", version, err)
		}
		_, err := c.exec("sidecar", "config", "check", "--store", "gs://bucket")
		if (err == nil) != strings.Contains(tags, "cloud") {
			t.Errorf("with the build tags %q, a gs:// store gives: %v", tags, err)
		}
		_, err = c.exec(append(img.config.Healthcheck.Test[1:], "--admin-listen", "127.0.0.1:1")...)
		wantError(t, err, "no sidecar answers")

		// The model's certificate is trusted only through the image's roots.
		server := httptest.NewUnstartedServer(fakemodel.Script(fakemodel.Refuse(503), fakemodel.Say("Hello.")))
		check(t, server.Listener.Close())
		server.Listener, err = inNetwork(c, func() (net.Listener, error) { return net.Listen("tcp", modelAddress) })
		check(t, err)
		server.StartTLS()
		defer server.Close()
		client := http.Client{Transport: &http.Transport{DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return inNetwork(c, func() (net.Conn, error) { return net.Dial(network, address) })
		}}}
		protocol := fakeagent.Anthropic()
		resp, err := client.Post("http://"+config.Default().Listen+protocol.Path, "application/json", strings.NewReader(protocol.Request("Hi")))
		check(t, err)
		defer resp.Body.Close()
		stream, err := io.ReadAll(resp.Body)
		check(t, err)
		if answer, err := protocol.Read(string(stream)); err != nil || answer.Text != "Hello." {
			t.Errorf("the answer is %q: %v", stream, err)
		}
		c.stop()
	})

	t.Run("restores under the agent's UID", func(t *testing.T) {
		store := emptyDir(t)
		start := func() (*runningImage, string) {
			workspace := emptyDir(t)
			c := img.run(t, "1000:1000", map[string]string{"/workspace": workspace, "/var/lib/sidecar": emptyDir(t), "/checkpoints": store},
				"SIDECAR_UPSTREAM=https://"+modelAddress, "SIDECAR_STORE=/checkpoints", "SIDECAR_RUN_ID=run",
				"SIDECAR_WORKSPACE=/workspace", "SIDECAR_STATE_DIR=/var/lib/sidecar")
			c.waitFor("sidecar", "health", "--ready")
			return c, workspace + "/private"
		}
		c, file := start()
		write(t, file, "the agent's work")
		check(t, os.Chown(file, 1000, 1000))
		c.stop()

		c, file = start()
		if got := read(t, file); got != "the agent's work" {
			t.Errorf("the restored file holds %q", got)
		}
		if list, err := c.exec("sidecar", "checkpoint", "list"); err != nil || !strings.Contains(list, "final") {
			t.Errorf("checkpoint list prints %q: %v", list, err)
		}
		c.stop()
	})
}

// emptyDir returns a directory as a kubelet makes it for a pod with fsGroup 1000: root's, and open to all.
func emptyDir(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.Chown(dir, 0, 1000))
	check(t, os.Chmod(dir, 0o777|os.ModeSetgid))
	return dir
}

// buildImage makes a builder of this machine's Go and CA roots, with one more root, and builds with it.
func buildImage(t *testing.T, extraRoot, tags string) image {
	t.Helper()
	dir := t.TempDir()
	buildah := func(args ...string) string {
		t.Helper()
		cmd := command(t, dir, "nice", append([]string{"buildah", "--storage-driver=vfs", "--root", dir + "/images", "--runroot", dir + "/run"}, args...)...)
		cmd.Env = append(cmd.Env, "TMPDIR="+dir)
		out, err := output(cmd)
		check(t, err)
		return strings.TrimSpace(out)
	}
	goEnv := func(name string) string {
		out, err := output(exec.Command("go", "env", name))
		check(t, err)
		return strings.TrimSpace(out)
	}
	busybox, err := exec.LookPath("busybox")
	check(t, err)
	write(t, dir+"/roots", read(t, caRoots)+extraRoot)

	builder := buildah("from", "scratch")
	buildah("copy", builder, goEnv("GOROOT"), "/usr/local/go")
	buildah("copy", "--chmod=644", builder, dir+"/roots", caRoots)
	buildah("copy", builder, busybox, "/bin/busybox")
	buildah("run", "--isolation=chroot", builder, "/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin && mkdir -p /tmp")
	buildah("config", "--env=PATH=/usr/local/go/bin:/bin", "--env=GOPROXY=off", "--env=GOMODCACHE=/host/mod", "--env=GOCACHE=/host/cache", builder)
	buildah("commit", "--rm", "--disable-compression", builder, "builder")

	// The OCI format has no place for a health check.
	buildah("build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=agent-sidecar:dev",
		"--build-arg=BUILDER_IMAGE=builder", "--build-arg=VERSION=v1.2.3", "--build-arg=BUILD_TAGS="+tags,
		"--volume", goEnv("GOMODCACHE")+":/host/mod:ro", "--volume", goEnv("GOCACHE")+":/host/cache", root)

	img := image{rootfs: buildah("mount", buildah("from", "--pull-never", "agent-sidecar:dev"))}
	check(t, json.Unmarshal([]byte(buildah("inspect", "--type=image", "--format={{printf \"%s\" .Config}}", "agent-sidecar:dev")), &struct{ Config any }{&img.config}))
	if test := img.config.Healthcheck.Test; len(test) < 2 || test[0] != "CMD" {
		t.Fatalf("the health check is %q, and the image has no shell", test)
	}
	return img
}
