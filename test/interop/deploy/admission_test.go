//go:build interop

package deploy_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// admit makes a pod without storing it.
func (n namespace) admit(metadata, spec string) (p pod, err error) {
	out, err := n.try("---\n{apiVersion: v1, kind: Pod, metadata: {name: p, "+metadata+"}, spec: {"+spec+"}}", "create", "--dry-run=server", "-o", "json", "-f", "-")
	if err == nil {
		err = json.Unmarshal([]byte(out), &p)
	}
	return p, err
}

const (
	labelled   = "labels: {agent-sidecar: enabled}"
	restricted = "securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"
	bareAgent  = "containers: [{name: agent, image: a, " + restricted + "}]"
)

// installPolicy returns once the API server has taken all of the policies in.
func installPolicy(t *testing.T, c cluster) {
	n := c.namespace(t, "install")
	n.kubectl("apply", "-f", configs+"/kubernetes/admission.yaml")
	var err error
	defer func() { check(t, err) }()
	eventually(t, "the policies", func() bool {
		var out string
		out, err = n.try(read(t, "testdata/labelled.yaml"), "create", "--dry-run=server", "-o", "json", "-f", "-")
		p, podErr := n.admit(labelled, bareAgent)
		check(t, podErr)
		return strings.Contains(out, "Indexed") && strings.Contains(out, "agent-sidecar/deployment") && len(p.Spec.InitContainers) > 0
	})
}

func oneLabelGivesEachKindItsRun(t *testing.T, n namespace) {
	n.apply(read(t, "testdata/labelled.yaml"))
	n.kubectl("create", "job", "nightly-1", "--from=cronjob/nightly")
	runs := func(pods []pod) (ids []string) {
		for _, p := range pods {
			id := n.run(p)
			job := p.Metadata.Labels["batch.kubernetes.io/job-name"]
			if got := n.variables(p, p.sidecar())["SIDECAR_LABEL"]; got != strings.TrimSuffix("namespace="+n.name+",job="+job, ",job=") {
				t.Errorf("%s has the labels %s", p.Metadata.Name, got)
			}
			ids = append(ids, strings.TrimPrefix(strings.Replace(id, ".pod."+p.Metadata.Name, ".pod.NAME", 1), n.name))
		}
		slices.Sort(ids)
		return ids
	}
	want := []string{".deployment.single", ".job.batch.0.UID", ".job.batch.1.UID", ".job.nightly-1.0.UID", ".pod.NAME", ".pod.NAME", ".statefulset.team-0"}
	old := n.newPods(len(want))
	if diff := cmp.Diff(want, runs(old)); diff != "" {
		t.Fatalf("run ids (-want +got):\n%s", diff)
	}

	// The single replica's successor gets its work.
	model := startCounter(t)
	p := old[slices.IndexFunc(old, func(p pod) bool { return p.Metadata.Labels["app"] == "single" })]
	node := startSidecar(t, n.process(p, p.sidecar()), model.url)
	checkContract(t, n, p, node)
	write(t, node.path("notes"), "kept")
	node.sidecar.Stop()
	n.kubectl("delete", "pod", p.Metadata.Name, "--wait=false")
	p = n.newPods(1, old...)[0]
	startSidecar(t, n.process(p, p.sidecar()), model.url).want("notes", "kept")

	n.kubectl("patch", "deployment/single", "-p", `{"spec":{"replicas":2}}`)
	if template := n.kubectl("get", "deployment/single", "-o", "jsonpath={.spec.template}"); strings.Contains(template, "agent-sidecar/deployment") {
		t.Errorf("two replicas would share a run: %s", template)
	}
}

func policyKeepsWhatAPodHas(t *testing.T, n namespace) {
	n.kubectl("create", "configmap", "gateway", "--from-literal", "GOOGLE_GEMINI_BASE_URL=https://gateway.test/google")
	p, err := n.admit(labelled+", annotations: {agent-sidecar/container: agent, agent-sidecar/run-id: mine}", `
		terminationGracePeriodSeconds: 300, securityContext: {runAsUser: 2000}, volumes: [{name: data}],
		initContainers: [{name: clone, image: a, `+restricted+`}],
		containers: [{name: logs, image: a, `+restricted+`}, {name: agent, image: a, `+restricted+`,
			volumeMounts: [{name: data, mountPath: /workspace, subPath: work}],
			env: [{name: MODE, value: review}, {name: OPENAI_BASE_URL, valueFrom: {secretKeyRef: {name: gateway, key: url}}},
				{name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:7461/own"}],
			envFrom: [{configMapRef: {name: gateway}}]}]`)
	check(t, err)
	sidecar, agent := n.process(p, p.sidecar()), n.process(p, p.Spec.Containers[1])
	got := []string{p.Spec.InitContainers[1].Name, sidecar.env["SIDECAR_RUN_ID"], sidecar.mounts["/workspace"], agent.env["MODE"], agent.env["OPENAI_BASE_URL"], agent.env["ANTHROPIC_BASE_URL"]}
	if diff := cmp.Diff([]string{"clone", "mine", "data/work", "review", "http://127.0.0.1:7461/openai/v1", "http://127.0.0.1:7461/own"}, got); diff != "" {
		t.Error(diff)
	}
	wantRoutes(t, sidecar, "/openai/v1 -> "+gatewayURL, "/gemini -> https://gateway.test/google", "/anthropic -> https://api.anthropic.com")
	if *p.sidecar().SecurityContext.RunAsUser != 2000 || p.Spec.TerminationGracePeriodSeconds != 300 || len(p.Spec.Containers[0].Env) > 0 {
		t.Errorf("the pod became %+v", p.Spec)
	}

	if p, err = n.admit("labels: {a: b}", bareAgent); err != nil || len(p.Spec.InitContainers) > 0 {
		t.Errorf("a pod without the label became %+v, %v", p.Spec, err)
	}
	_, err = n.admit(labelled+", annotations: {agent-sidecar/container: none}", bareAgent)
	wantError(t, err, "agent-sidecar")
}

// policyAndJobAgree keeps the policy's copy of the sidecar in step with the Job's.
func policyAndJobAgree(t *testing.T, n namespace) {
	n.apply(strings.Replace(read(t, jobFile), "  template:\n", "  template:\n    metadata: {"+labelled+"}\n", 1))
	job := n.newPods(1)[0]
	if len(job.Spec.InitContainers) != 1 {
		t.Error("a pod that had the sidecar got another")
	}
	p, err := n.admit(labelled, bareAgent)
	check(t, err)
	if diff := cmp.Diff(job.sidecar(), p.sidecar(), cmpopts.IgnoreFields(container{}, "Args", "Env", "VolumeMounts", "SecurityContext.RunAsUser")); diff != "" {
		t.Errorf("the sidecars differ (-job +policy):\n%s", diff)
	}
	got := n.variables(p, p.sidecar())
	for name, want := range n.variables(job, job.sidecar()) {
		if strings.HasPrefix(name, "SIDECAR_") && name != "SIDECAR_RUN_ID" && name != "SIDECAR_LABEL" && got[name] != want {
			t.Errorf("%s is %q, but %q in the Job", name, got[name], want)
		}
	}
}
