# Adds the sidecar to each Deployment, StatefulSet and Job that has the label
# "agent-sidecar: enabled". The pod's first container is taken for the agent.
# ../example uses it, and docs/deploy.md lists what it sets.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configurations:
  - name-reference.yaml

patches:
  # Other kinds get no run id here, and must not pass for protected.
  - target: {kind: CronJob|DaemonSet|ReplicaSet|Pod, labelSelector: agent-sidecar=enabled}
    patch: |
      - {op: test, path: /kind, value: "Deployment, StatefulSet or Job"}

  # A merge finds a container by name, so the agent borrows a known one meanwhile.
  - target: &workloads {kind: Deployment|StatefulSet|Job, labelSelector: agent-sidecar=enabled}
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/agentName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: first-container}
  - target: *workloads
    path: pod.yaml
  - target: *workloads
    patch: |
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
