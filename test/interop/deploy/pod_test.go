//go:build interop

package deploy_test

import (
	"regexp"
	"slices"
	"strings"
)

// pod is as much of a Pod as the tests read.
type pod struct {
	Metadata struct {
		Name, Namespace, UID string
		Labels, Annotations  map[string]string
	}
	Spec struct {
		InitContainers, Containers    []container
		TerminationGracePeriodSeconds int
		SecurityContext               securityContext
		Volumes                       []struct {
			Name     string
			EmptyDir *struct{}
		}
	}
}

func (p pod) sidecar() container { return p.Spec.InitContainers[0] }
func (p pod) agent() container   { return p.Spec.Containers[0] }

type container struct {
	Name, Image, RestartPolicy string
	Command, Args              []string
	EnvFrom                    []source
	Env                        []variable
	VolumeMounts               []struct{ Name, MountPath, SubPath string }
	SecurityContext            securityContext
	Resources                  struct{ Requests, Limits map[string]string }

	StartupProbe, ReadinessProbe, LivenessProbe probe
}

type variable struct {
	Name, Value string
	ValueFrom   struct {
		FieldRef     *struct{ FieldPath string }
		SecretKeyRef *reference
	}
}

type source struct {
	Prefix                  string
	ConfigMapRef, SecretRef *reference
}

type reference struct{ Name, Key string }

type securityContext struct {
	RunAsUser              *int
	ReadOnlyRootFilesystem bool
}

type probe struct {
	HTTPGet struct {
		Path string
		Port int
	}
	PeriodSeconds, TimeoutSeconds, FailureThreshold int
}

// variables works out a container's environment as a kubelet does.
func (n namespace) variables(p pod, c container) map[string]string {
	n.t.Helper()
	secret := func(name string) map[string][]byte {
		return get[struct{ Data map[string][]byte }](n, "secret", name).Data
	}
	fields := map[string]string{"metadata.name": p.Metadata.Name, "metadata.namespace": p.Metadata.Namespace}
	for key, value := range p.Metadata.Labels {
		fields["metadata.labels['"+key+"']"] = value
	}
	for key, value := range p.Metadata.Annotations {
		fields["metadata.annotations['"+key+"']"] = value
	}

	env := map[string]string{}
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			for key, value := range get[struct{ Data map[string]string }](n, "configmap", from.ConfigMapRef.Name).Data {
				env[from.Prefix+key] = value
			}
			continue
		}
		for key, value := range secret(from.SecretRef.Name) {
			env[from.Prefix+key] = string(value)
		}
	}
	for _, v := range c.Env {
		switch from := v.ValueFrom; {
		case from.FieldRef != nil:
			env[v.Name] = fields[from.FieldRef.FieldPath]
		case from.SecretKeyRef != nil:
			env[v.Name] = string(secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		default:
			env[v.Name] = expand(v.Value, env)
		}
		if env[v.Name] == "" && !strings.HasPrefix(v.Name, "SIDECAR_AGENT_") || strings.Contains(env[v.Name], "$(") {
			n.t.Fatalf("%s of %s comes out as %q", v.Name, p.Metadata.Name, env[v.Name])
		}
	}
	return env
}

// run returns a pod's run id, with its Job's UID by name.
func (n namespace) run(p pod) string {
	id := n.variables(p, p.sidecar())["SIDECAR_RUN_ID"]
	if uid, ok := p.Metadata.Labels["batch.kubernetes.io/controller-uid"]; ok {
		return strings.Replace(id, uid, "UID", 1)
	}
	return id
}

// expand follows Kubernetes: $$ is $, and $(NAME) is a variable that is already defined.
func expand(s string, env map[string]string) string {
	return regexp.MustCompile(`\$\$|\$\(\w+\)`).ReplaceAllStringFunc(s, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := env[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

// process describes a container for a [node].
func (n namespace) process(p pod, c container) process {
	n.t.Helper()
	proc := process{env: n.variables(p, c), mounts: map[string]string{}}
	for _, arg := range slices.Concat(c.Command, c.Args) {
		proc.args = append(proc.args, expand(arg, proc.env))
	}
	for _, m := range c.VolumeMounts {
		proc.mounts[m.MountPath] = strings.Replace(m.Name, "sidecar-workspace", "workspace", 1) + "/" + m.SubPath
	}
	return proc
}
