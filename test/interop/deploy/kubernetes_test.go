//go:build interop

package deploy_test

import (
	gocmp "cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/testkit/miniotest"
)

const (
	jobFile = configs + "/kubernetes/job.yaml"
	// gatewayURL is an agent's own base URL. Nothing is sent there.
	gatewayURL = "https://gateway.test/api/v4"
)

func TestKubernetes(t *testing.T) {
	store := miniotest.Start(t).NewBucket(t)
	c := startCluster(t)
	installPolicy(t, c)
	t.Run("guide", func(t *testing.T) { followTheGuide(t, c) })
	for _, test := range []struct {
		name string
		run  func(*testing.T, namespace)
	}{
		{"job-outlives-its-pods", jobOutlivesItsPods},
		{"job-starts-over-without-a-conversation", jobStartsOverWithoutAConversation},
		{"job-made-again", jobMadeAgainIsANewRun},
		{"job-fails-if-its-agent-does", jobFailsIfItsAgentDoes},
		{"replicas-restore-their-own-work", replicasRestoreTheirOwnWork},
		{"job-and-example-agree", jobAndExampleAgree},
		{"one-label", oneLabelGivesEachKindItsRun},
		{"policy-keeps-what-a-pod-has", policyKeepsWhatAPodHas},
		{"policy-and-job-agree", policyAndJobAgree},
		{"unrestricted-pod-is-refused", unrestrictedPodIsRefused},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			n := c.namespace(t, test.name)
			secret := []string{"create", "secret", "generic", "agent-sidecar", "--from-literal", "SIDECAR_ROUTE_KEY_ANTHROPIC=" + modelKey}
			for _, variable := range miniotest.Env() {
				secret = append(secret, "--from-literal", variable)
			}
			n.kubectl(secret...)
			n.kubectl("create", "secret", "generic", "gateway", "--from-literal", "url="+gatewayURL)
			n.kubectl("create", "configmap", "agent-sidecar", "--from-literal", "SIDECAR_STORE="+store)
			test.run(t, n)
		})
	}
}

func jobOutlivesItsPods(t *testing.T, n namespace) {
	model := startCounter(t)
	n.kubectl("apply", "-f", jobFile)

	first := n.newPods(1)[0]
	node := startSidecar(t, n.process(first, first.sidecar()), model.url)
	model.work(node, n.process(first, first.agent()), 2)
	if !slices.Contains(first.sidecar().Args, "--hold=8m") {
		t.Errorf("the unwatched Job does not hold text: %q", first.sidecar().Args)
	}
	node.crash()
	n.ended(first, 137)

	second := n.newPods(1, first)[0]
	n.bind(second)
	node = startSidecar(t, n.process(second, second.sidecar()), model.url)
	node.want("project/count.txt", "1\n2\n")
	model.work(node, n.process(second, second.agent()), 4)
	node.wantAgentSaid("resuming claude's conversation")

	n.kubectl("delete", "pod", second.Metadata.Name, "--wait=false")
	n.kubectl("wait", "job/count", "--for=jsonpath={.status.terminating}=1", "--timeout=2m")
	type counts struct{ Active, Failed int }
	if got := get[struct{ Status counts }](n, "job/count").Status; got != (counts{Failed: 1}) {
		t.Fatalf("the Job has given up on a pod that is still stopping: %+v", got)
	}
	check(t, node.agent.Process.Signal(syscall.SIGTERM))
	if code := node.waitAgent(); code != 143 {
		t.Fatalf("the stopped agent's container exited with %d, want 143", code)
	}
	node.wantAgentSaid("stopped by SIGTERM")
	if code := node.sidecar.Stop(); code != 0 {
		t.Fatalf("the stopped sidecar exited with %d", code)
	}
	n.ended(second, 143)

	third := n.newPods(1, first, second)[0]
	node = startSidecar(t, n.process(third, third.sidecar()), model.url)
	node.want("project/count.txt", "1\n2\n3\n4\n")
	if !node.checkpoints().HandedOver {
		t.Error("the second pod did not hand over")
	}
	node.startAgent(n.process(third, third.agent()))
	if code := node.waitAgent(); code != 0 {
		t.Fatalf("the agent's container exited with %d", code)
	}
	node.sidecar.Kill() // the result must be stored already, since the Job ignores what becomes of its sidecar
	n.ended(third, 0)
	n.kubectl("wait", "job/count", "--for=condition=Complete", "--timeout=2m")

	result := t.TempDir()
	_, err := output(binary.Command(t, miniotest.Env(), "checkpoint", "restore", "--workspace", result,
		"--store", n.variables(third, third.sidecar())["SIDECAR_STORE"], "--run-id", n.name+".job.count.0."+n.kubectl("get", "job/count", "-o", "jsonpath={.metadata.uid}")))
	check(t, err)
	if got := read(t, result+"/project/count.txt") + read(t, result+"/project/answer.txt"); got != sixSteps+"Done." {
		t.Errorf("the store holds %q", got)
	}
}

func jobStartsOverWithoutAConversation(t *testing.T, n namespace) {
	model := startCounter(t)
	n.kubectl("apply", "-f", jobFile)
	p := n.newPods(1)[0]
	node := startSidecar(t, n.process(p, p.sidecar()), model.url)
	check(t, os.Mkdir(node.path("project"), 0o700))
	node.sidecar.Stop()

	node = startSidecar(t, n.process(p, p.sidecar()), model.url)
	if node.checkpoints().RestoredFrom == 0 {
		t.Fatal("nothing was restored")
	}
	model.work(node, n.process(p, p.agent()), 1)
	node.wantAgentSaid("the task starts again")
}

func jobMadeAgainIsANewRun(t *testing.T, n namespace) {
	model := startCounter(t)
	batch := func(file string, index int) string {
		return strings.ReplaceAll(strings.Split(read(t, file), "---\n")[index], ": 2\n", ": 1\n")
	}
	component, err := render(t, batch("testdata/workloads.yaml", 2))
	check(t, err)
	labelled := batch("testdata/labelled.yaml", 3)
	named := strings.NewReplacer("name: batch", "name: named", "      labels:", "      annotations: {agent-sidecar/run-id: $(POD_NAMESPACE).mine}\n      labels:").Replace(labelled)

	var seen []pod
	for manifest, carriesOn := range map[string]bool{read(t, jobFile): false, component: false, labelled: false, named: true} {
		for try := range 2 {
			n.apply(manifest)
			p := n.newPods(1, seen...)[0]
			node := startSidecar(t, n.process(p, p.sidecar()), model.url)
			if restored := node.checkpoints().RestoredFrom > 0; restored != (carriesOn && try > 0) {
				t.Errorf("Job %d of run %s: restored is %v", try+1, n.run(p), restored)
			}
			write(t, node.path("work"), "of the old task")
			node.sidecar.Stop()
			n.kubectl("delete", "jobs", "--all", "--wait=false")
			seen = append(seen, p)
		}
	}
}

// wantRoutes checks where a sidecar would send requests, and sends none.
func wantRoutes(t *testing.T, sidecar process, routes ...string) {
	t.Helper()
	_, env := (&node{t: t, volumes: t.TempDir()}).place(sidecar)
	out, err := output(binary.Command(t, env, "config", "check"))
	check(t, err)
	for _, route := range routes {
		if !strings.Contains(out, route+"\n") {
			t.Errorf("no route %q in:\n%s", route, out)
		}
	}
}

func jobFailsIfItsAgentDoes(t *testing.T, n namespace) {
	n.kubectl("apply", "-f", jobFile)
	p := n.newPods(1)[0]
	sidecar := n.process(p, p.sidecar())
	sidecar.env["SIDECAR_ROUTE_KEY_ANTHROPIC"] = "wrong"
	node := startSidecar(t, sidecar, startCounter(t).url)
	node.startAgent(n.process(p, p.agent()))
	if code := node.waitAgent(); code != 1 {
		t.Errorf("the container exited with %d, want the agent's 1", code)
	}
	node.wantAgentSaid("401")
}

func replicasRestoreTheirOwnWork(t *testing.T, n namespace) {
	model := startCounter(t)
	rendered, err := render(t, read(t, "testdata/workloads.yaml"))
	check(t, err)
	n.apply(rendered)

	old := n.newPods(5)
	for _, p := range old {
		sidecar := n.process(p, p.sidecar())
		node := startSidecar(t, sidecar, model.url)
		checkContract(t, n, p, node)
		write(t, node.path("owner"), sidecar.env["SIDECAR_RUN_ID"])
		if code := node.sidecar.Stop(); code != 0 {
			t.Fatalf("the sidecar of %s exited with %d", p.Metadata.Name, code)
		}
		if p.Metadata.Labels["app"] == "batch" {
			n.ended(p, 137)
		} else {
			n.kubectl("delete", "pod", p.Metadata.Name, "--wait=false")
		}
	}

	var runs []string
	for _, p := range n.newPods(5, old...) {
		sidecar := n.process(p, p.sidecar())
		startSidecar(t, sidecar, model.url).want("owner", sidecar.env["SIDECAR_RUN_ID"])
		runs = append(runs, strings.TrimPrefix(n.run(p), n.name))
		if p.Metadata.Labels["app"] == "single" {
			wantRoutes(t, sidecar, "/openai/v1 -> "+gatewayURL, "/anthropic -> https://api.anthropic.com")
		}
	}
	slices.Sort(runs)
	want := []string{".deployment.blue-single", ".job.blue-batch.0.UID", ".job.blue-batch.1.UID", ".statefulset.blue-team-0", ".statefulset.blue-team-1"}
	if diff := cmp.Diff(want, runs); diff != "" {
		t.Errorf("run ids (-want +got):\n%s", diff)
	}
}

// checkContract holds a pod against what its running sidecar needs and offers.
func checkContract(t *testing.T, n namespace, p pod, node *node) {
	t.Helper()
	sidecar := p.sidecar()
	if sidecar.RestartPolicy != "Always" || !sidecar.SecurityContext.ReadOnlyRootFilesystem {
		t.Error("the first init container is not a native sidecar on a read-only root")
	}
	uid := func(c container) int {
		return *gocmp.Or(c.SecurityContext.RunAsUser, p.Spec.SecurityContext.RunAsUser, new(-1))
	}
	if uid(sidecar) < 0 || uid(sidecar) != uid(p.agent()) {
		t.Error("the sidecar and the agent do not have one UID")
	}
	if line := node.sidecar.WaitLog("sidecar listening"); !strings.Contains(line, `"label.namespace":"`+n.name+`"`) ||
		strings.Contains(line, `"label.job"`) != (p.Metadata.Labels["batch.kubernetes.io/job-name"] != "") {
		t.Errorf("the run is not labelled with its namespace and Job: %s", line)
	}
	shutdown, err := http.Post(node.sidecar.URL+"/_sidecar/shutdown", "", nil)
	check(t, err)
	if shutdown.Body.Close(); shutdown.StatusCode != http.StatusForbidden {
		t.Errorf("the agent can stop the sidecar: %s", shutdown.Status)
	}
	for _, volume := range p.Spec.Volumes {
		if volume.EmptyDir == nil {
			t.Errorf("volume %s is no emptyDir", volume.Name)
		}
	}
	// Were liveness to ask for readiness, a fenced sidecar would be restarted for ever.
	if sidecar.StartupProbe.HTTPGet.Path != "/readyz" || sidecar.LivenessProbe.HTTPGet.Path != "/healthz" {
		t.Error("the startup probe must ask /readyz, and the liveness probe /healthz")
	}
	for _, probe := range []probe{sidecar.StartupProbe, sidecar.ReadinessProbe, sidecar.LivenessProbe} {
		code, _ := node.sidecar.Admin(probe.HTTPGet.Path)
		if code != http.StatusOK || fmt.Sprint(":", probe.HTTPGet.Port) != config.Default().AdminListen {
			t.Errorf("probe %+v would fail: status %d", probe, code)
		}
	}
	timeout, err := time.ParseDuration(n.variables(p, sidecar)["SIDECAR_SHUTDOWN_TIMEOUT"])
	check(t, err)
	if left := time.Duration(p.Spec.TerminationGracePeriodSeconds)*time.Second - timeout; left <= 25*time.Second {
		t.Errorf("the grace period leaves the agent only %v", left)
	}

	agent := n.process(p, p.agent())
	agent.args = []string{"/var/lib/sidecar/agent/start.env"}
	files, env := node.place(agent)
	if start := read(t, files[0]); !strings.Contains(start, "SIDECAR_RESTORED=false") {
		t.Errorf("the agent finds this start file: %q", start)
	}
	for _, variable := range env {
		if name, url, _ := strings.Cut(variable, "="); strings.HasSuffix(name, "_BASE_URL") {
			wantRoute(t, node, url)
		} else if strings.HasPrefix(name, "AWS_") || strings.Contains(variable, modelKey) {
			t.Errorf("the agent is given the sidecar's secret in %s", name)
		}
	}
}

// wantRoute checks that a base URL leads through the sidecar to the model, which refuses
// this request because the sidecar's key is kept from it.
func wantRoute(t *testing.T, node *node, base string) {
	t.Helper()
	if !strings.HasPrefix(base, node.sidecar.URL+"/") {
		t.Fatalf("%s is not the sidecar's", base)
	}
	resp, err := http.Post(base+"/v1/files", "application/json", strings.NewReader("{}"))
	check(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusUnauthorized {
		t.Errorf("%s answers %s", base, resp.Status)
	}
}

// jobAndExampleAgree keeps the Job's copy of the sidecar in step with the component's.
func jobAndExampleAgree(t *testing.T, n namespace) {
	n.kubectl("apply", "-f", jobFile)
	job := n.newPods(1)[0]
	checkContract(t, n, job, startSidecar(t, n.process(job, job.sidecar()), startCounter(t).url))

	n.kubectl("apply", "-k", configs+"/kubernetes/example")
	example := n.newPods(1, job)[0] // the second replica waits for the first to be ready
	if diff := cmp.Diff(job.sidecar(), example.sidecar(), cmpopts.IgnoreFields(container{}, "Args", "Env", "EnvFrom")); diff != "" {
		t.Errorf("the sidecars differ (-job +component):\n%s", diff)
	}
	// Its bucket is not one of the test's, so it is checked and not started.
	_, env := (&node{t: t, volumes: t.TempDir()}).place(n.process(example, example.sidecar()))
	out, err := output(binary.Command(t, env, "config", "check"))
	check(t, err)
	if want := "as run " + n.name + ".statefulset.reviewer-0."; !strings.Contains(out, want) {
		t.Errorf("config check does not say %q:\n%s", want, out)
	}
}

// unrestrictedPodIsRefused shows that the other tests' pods were really judged.
func unrestrictedPodIsRefused(t *testing.T, n namespace) {
	var job struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
	check(t, json.Unmarshal([]byte(n.kubectl("create", "-f", jobFile, "--dry-run=client", "-o", "json")), &job))
	good := `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"},"spec":` + string(job.Spec.Template.Spec) + `}`
	_, err := n.try(good, "create", "--dry-run=server", "-f", "-")
	check(t, err)

	bad := strings.Replace(good, `"runAsNonRoot": true`, `"runAsNonRoot": false`, 1)
	_, err = n.try(bad, "create", "--dry-run=server", "-f", "-")
	wantError(t, err, `forbidden: violates PodSecurity "restricted`)

	_, err = n.try(read(t, "testdata/workloads.yaml"), "create", "--dry-run=server", "-f", "-")
	wantError(t, err, `would violate PodSecurity "restricted`)
}
