//go:build interop

package deploy_test

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
)

// render applies the component to workloads, in an overlay that also renames them.
func render(t *testing.T, workloads string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	check(t, os.CopyFS(dir+"/component", os.DirFS(configs+"/kubernetes/component")))
	write(t, dir+"/workloads.yaml", workloads)
	write(t, dir+"/kustomization.yaml", "namePrefix: blue-\nresources: [workloads.yaml]\ncomponents: [component]\n")
	return output(command(t, dir, "kubectl", "kustomize", dir))
}

func deployment(t *testing.T) string {
	first, _, _ := strings.Cut(read(t, "testdata/workloads.yaml"), "---\n")
	return first
}

func TestComponentKeepsWhatAWorkloadHas(t *testing.T) {
	rendered, err := render(t, deployment(t))
	check(t, err)
	type named struct{ Name, Image string }
	var got struct {
		Spec struct {
			Template struct {
				Spec struct {
					Init       []named `yaml:"initContainers"`
					Containers []named
				}
			}
		}
	}
	check(t, yaml.Unmarshal([]byte(rendered), &got))
	spec := got.Spec.Template.Spec
	want := []named{{"agent-sidecar", "agent-sidecar:dev"}, {"clone", "git:dev"}, {"worker", "my-agent:dev"}, {"agent", "log-shipper:dev"}}
	if diff := cmp.Diff(want, append(spec.Init, spec.Containers...)); diff != "" {
		t.Errorf("containers (-want +got):\n%s", diff)
	}
	for _, text := range []string{"name: MODE", "sizeLimit: 2Gi", "team: blue", "type: Recreate", "name: ANTHROPIC_BASE_URL"} {
		if n := strings.Count(rendered, text); n != 1 {
			t.Errorf("%q appears %d times in:\n%s", text, n, rendered)
		}
	}
}

func TestComponentRefusesALabelThatIsOnlyOnThePods(t *testing.T) {
	for _, workload := range strings.Split(read(t, "testdata/labelled.yaml"), "---\n")[:4] {
		_, err := render(t, workload)
		wantError(t, err, "testing value /spec/template/metadata/labels/agent-sidecar failed")
	}
	_, err := render(t, "{apiVersion: batch/v1, kind: Job, metadata: {name: plain}, spec: {template: {spec: {containers: [{name: a}]}}}}")
	check(t, err)
}

func TestComponentLeavesUnlabelledWorkloadsAlone(t *testing.T) {
	rendered, err := render(t, strings.ReplaceAll(read(t, "testdata/workloads.yaml"), "agent-sidecar: enabled", "a: b"))
	check(t, err)
	if strings.Contains(rendered, "sidecar") || !strings.Contains(rendered, "type: RollingUpdate") {
		t.Errorf("the workloads were changed:\n%s", rendered)
	}
}

func TestComponentRefusesWorkloadsThatItCannotProtect(t *testing.T) {
	for name, test := range map[string]struct{ old, new, want string }{
		"three replicas":      {"replicas: 1", "replicas: 3", "/spec/replicas"},
		"autoscaled replicas": {"replicas: 1", "", "/spec/replicas"},
		"a DaemonSet":         {"kind: Deployment", "kind: DaemonSet", "/kind"},
		"a CronJob":           {"kind: Deployment", "kind: CronJob", "/kind"},
		"another value":       {"agent-sidecar: enabled", `agent-sidecar: "true"`, "/metadata/labels/agent-sidecar"},
		"another volume":      {"name: workspace, mountPath", "name: cache, mountPath", "/name-the-volume-at-workspace-workspace"},
		"part of the volume":  {"mountPath: /workspace", "mountPath: /workspace, subPath: a", "/mount-workspace-without-a-subPath"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := render(t, strings.Replace(deployment(t), test.old, test.new, 1))
			wantError(t, err, "testing value "+test.want+" failed")
		})
	}
}
