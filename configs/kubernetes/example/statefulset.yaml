# A workload as it was before the sidecar, but for the label.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: reviewer
  labels:
    agent-sidecar: enabled
spec:
  replicas: 2
  serviceName: reviewer
  selector:
    matchLabels: {app: reviewer}
  template:
    metadata:
      labels: {app: reviewer}
    spec:
      containers:
        - name: reviewer
          image: my-agent:dev
          env:
            - name: ANTHROPIC_API_KEY # the sidecar holds the real one
              value: held-by-sidecar
