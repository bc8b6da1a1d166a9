# Workloads as they are before the component, each with something in its way.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: single
  labels: {agent-sidecar: enabled}
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1}
  selector:
    matchLabels: {app: single}
  template:
    metadata:
      labels: {app: single}
      annotations: {team: blue}
    spec:
      initContainers:
        - name: clone
          image: git:dev
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: my-agent:dev
          securityContext: {runAsUser: 2000}
          env:
            - {name: MODE, value: review}
            - {name: OPENAI_BASE_URL, valueFrom: {secretKeyRef: {name: gateway, key: url}}}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: workspace, mountPath: /workspace}
        - name: agent
          image: log-shipper:dev
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: cache
        - name: workspace
          emptyDir: {sizeLimit: 2Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: team
  labels: {agent-sidecar: enabled}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  serviceName: team
  selector:
    matchLabels: {app: team}
  template:
    metadata:
      labels: {app: team}
    spec:
      containers:
        - {name: main, image: "my-agent:dev"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
  labels: {agent-sidecar: enabled}
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {app: batch}
    spec:
      restartPolicy: Never
      containers:
        - {name: agent, image: "my-agent:dev"}
