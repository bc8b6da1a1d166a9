# Adds the sidecar to a workload: kubectl apply -k configs/kubernetes/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
components:
  - ../component

images:
  - name: agent-sidecar
    newTag: dev # and newName, for your registry
configMapGenerator:
  - name: agent-sidecar
    literals:
      - SIDECAR_STORE=s3://my-checkpoints?region=us-east-1
      - SIDECAR_HOLD=8m

# Patches here come after the component's, so they have the last word.
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: reviewer
      spec:
        template:
          spec:
            containers:
              - name: reviewer
                # The wrapper saves the agent's conversation, and resumes it in a new pod.
                command: [/var/lib/sidecar/agent/sidecar, wrap, --, claude, -p, Review the open changes.]
                workingDir: /workspace
