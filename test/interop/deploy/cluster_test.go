//go:build interop

package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// cluster is a real API server with the real workload controllers, and no nodes.
type cluster struct{ dir string }

func startCluster(t *testing.T) cluster {
	t.Helper()
	c := cluster{dir: t.TempDir()}
	in := func(name string) string { return filepath.Join(c.dir, name) }
	daemon := func(name string, args ...string) {
		cmd := command(t, c.dir, name, args...)
		logTo(t, cmd)
		check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
	}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	write(t, in("sa.key"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	token, ports := rand.Text(), freePorts(t, 3)
	write(t, in("tokens.csv"), token+",admin,1,system:masters\n")
	check(t, os.Mkdir(in(".kube"), 0o700))
	write(t, in(".kube/config"), fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:%s", certificate-authority: %q}}]
users: [{name: test, user: {token: %s}}]
`, ports[0], in("certs/apiserver.crt"), token))

	etcd := "http://127.0.0.1:" + ports[1]
	daemon("etcd", "--data-dir", in("etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", "http://127.0.0.1:"+ports[2])
	daemon("kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--secure-port", ports[0], "--cert-dir", in("certs"), "--endpoint-reconciler-type=none",
		"--service-account-key-file", in("sa.key"), "--service-account-signing-key-file", in("sa.key"),
		"--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file", in("tokens.csv"), "--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	eventually(t, "the API server", func() bool {
		_, err := output(command(t, c.dir, "kubectl", "get", "--raw", "/readyz"))
		return err == nil
	})
	daemon("kube-controller-manager", "--kubeconfig", in(".kube/config"), "--secure-port=0", "--leader-elect=false",
		"--controllers=job,deployment,replicaset,statefulset")
	return c
}

func freePorts(t *testing.T, n int) []string {
	ports := make([]string, n)
	for i := range ports {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		check(t, err)
		defer l.Close()
		ports[i] = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// namespace refuses pods, and warns of workloads, that are not "restricted".
type namespace struct {
	cluster
	t    *testing.T
	name string
}

func (c cluster) namespace(t *testing.T, name string) namespace {
	t.Helper()
	n := namespace{cluster: c, t: t, name: name}
	n.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + name + `, labels: {
		pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}}`)
	return n
}

func (n namespace) try(stdin string, args ...string) (string, error) {
	cmd := command(n.t, n.dir, "kubectl", append([]string{"--namespace", n.name, "--warnings-as-errors"}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	out, err := n.try("", args...)
	check(n.t, err)
	return out
}

func (n namespace) apply(manifests string) {
	n.t.Helper()
	// kubectl takes input that begins with a brace for JSON.
	_, err := n.try("---\n"+manifests, "apply", "-f", "-")
	check(n.t, err)
}

func get[T any](n namespace, what ...string) T {
	n.t.Helper()
	var object T
	check(n.t, json.Unmarshal([]byte(n.kubectl(append([]string{"get", "-o", "json"}, what...)...)), &object))
	return object
}

// newPods waits until the controllers have made so many pods besides the old ones.
func (n namespace) newPods(count int, old ...pod) []pod {
	n.t.Helper()
	var pods []pod
	eventually(n.t, fmt.Sprint(count, " new pods"), func() bool {
		pods = slices.DeleteFunc(get[struct{ Items []pod }](n, "pods").Items, func(p pod) bool {
			return slices.ContainsFunc(old, func(o pod) bool { return o.Metadata.UID == p.Metadata.UID })
		})
		return len(pods) == count
	})
	return pods
}

// bind gives a pod a node, so that deleting it starts its grace period.
func (n namespace) bind(p pod) {
	n.t.Helper()
	_, err := n.try(fmt.Sprintf(`{"apiVersion":"v1","kind":"Binding","metadata":{"name":%q},"target":{"kind":"Node","name":"node"}}`,
		p.Metadata.Name), "create", "-f", "-")
	check(n.t, err)
}

// ended reports the agent's exit, dated so long ago that the Job's backoff is over.
func (n namespace) ended(p pod, code int) {
	n.t.Helper()
	phase := "Failed"
	if code == 0 {
		phase = "Succeeded"
	}
	status := func(c container, code int) string {
		return fmt.Sprintf(`[{"name":%q,"state":{"terminated":{"exitCode":%d,"finishedAt":"2020-01-01T00:00:00Z"}}}]`, c.Name, code)
	}
	n.kubectl("patch", "pod", p.Metadata.Name, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status":{"phase":%q,"containerStatuses":%s,"initContainerStatuses":%s}}`, phase, status(p.agent(), code), status(p.sidecar(), 0)))
}
