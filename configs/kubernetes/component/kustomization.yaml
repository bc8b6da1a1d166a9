# Adds the sidecar to each Deployment, StatefulSet and Job that has the label
# "agent-sidecar: enabled". The pod's first container is taken for the agent.
# ../example uses it, and docs/reference/deploy.md lists what it sets.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configurations:
  - name-reference.yaml

patches:
  # Other kinds get no run id here, and must not pass for protected.
  - target: {kind: CronJob|DaemonSet|ReplicaSet|ReplicationController|Rollout|DeploymentConfig|Pod, labelSelector: agent-sidecar=enabled}
    patch: |
      - {op: test, path: /kind, value: "Deployment, StatefulSet or Job"}
  # Nor must a label with another value, such as "true", or one that is only on the pod template.
  - target: {labelSelector: "agent-sidecar, agent-sidecar notin (enabled, disabled)"}
    patch: |
      - {op: test, path: /metadata/labels/agent-sidecar, value: enabled}
  - target: &otherJobs {kind: Job, labelSelector: "!agent-sidecar"} # a Job's template may have no labels to test
    patch: |
      kind: Job
      metadata: {name: any}
      spec: {template: {metadata: {labels: {agent-sidecar-check: "on"}}}}
  - target: {kind: Deployment|StatefulSet|DaemonSet|Job, labelSelector: "!agent-sidecar"}
    patch: |
      - {op: test, path: /spec/template/metadata/labels/agent-sidecar, value: null}
  - target: *otherJobs
    patch: |
      - {op: remove, path: /spec/template/metadata/labels/agent-sidecar-check}

  # A merge finds a container by name, so the agent borrows a known one meanwhile.
  - target: &workloads {kind: Deployment|StatefulSet|Job, labelSelector: agent-sidecar=enabled}
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/agentName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: first-container}
  # A mount at /workspace must be all of the volume "workspace", which is what the sidecar
  # saves. Only a selector can ask that, so the mount stands in for the labels meanwhile.
  - target: *workloads
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec: {template: {spec: {containers: [{name: first-container, volumeMounts: [{mountPath: /workspace}]}]}}}
  - target: *workloads
    patch: |
      - {op: move, from: /metadata/labels, path: /spec/ownLabels}
      - {op: copy, from: /spec/template/spec/containers/0/volumeMounts/0, path: /metadata/labels}
  - target: {labelSelector: "mountPath, name, name != workspace"}
    patch: |
      - {op: test, path: /name-the-volume-at-workspace-workspace, value: true}
  - target: {labelSelector: "mountPath, subPath"}
    patch: |
      - {op: test, path: /mount-workspace-without-a-subPath, value: true}
  - target: {labelSelector: mountPath}
    patch: |
      - {op: move, from: /spec/ownLabels, path: /metadata/labels}
  # The agent's own base URLs go to the sidecar, whose default routes then lead there.
  - target: *workloads
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec: {template: {spec: {containers: [{name: first-container, env: [{name: ANTHROPIC_BASE_URL}, {name: OPENAI_BASE_URL}, {name: GOOGLE_GEMINI_BASE_URL}]}]}}}
  - target: *workloads
    patch: |
      - {op: copy, from: /spec/template/spec/containers/0/env, path: /spec/ownEnv}
      - {op: replace, path: /spec/ownEnv/0/name, value: SIDECAR_AGENT_ANTHROPIC_BASE_URL}
      - {op: replace, path: /spec/ownEnv/1/name, value: SIDECAR_AGENT_OPENAI_BASE_URL}
      - {op: replace, path: /spec/ownEnv/2/name, value: SIDECAR_AGENT_GOOGLE_GEMINI_BASE_URL}
  - target: *workloads
    path: pod.yaml
  - target: *workloads
    patch: |
      - {op: copy, from: /spec/ownEnv/0, path: /spec/template/spec/initContainers/0/env/-}
      - {op: copy, from: /spec/ownEnv/1, path: /spec/template/spec/initContainers/0/env/-}
      - {op: copy, from: /spec/ownEnv/2, path: /spec/template/spec/initContainers/0/env/-}
      - {op: remove, path: /spec/ownEnv}
      - {op: move, from: /spec/agentName, path: /spec/template/spec/containers/0/name}

  - target: {kind: Job, labelSelector: agent-sidecar=enabled}
    path: job.yaml
  - target: {kind: StatefulSet, labelSelector: agent-sidecar=enabled}
    path: statefulset.yaml
  - target: &deployments {kind: Deployment, labelSelector: agent-sidecar=enabled}
    path: deployment.yaml
  # Nothing about a Deployment's pod outlives it, so replicas would share one run
  # and fence each other. State "replicas: 1", or use a StatefulSet.
  - target: *deployments
    patch: |
      - {op: test, path: /spec/replicas, value: 1}
      - {op: copy, from: /metadata/name, path: /spec/template/metadata/annotations/agent-sidecar-deployment}
