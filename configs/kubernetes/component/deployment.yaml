apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    type: Recreate # in a rolling update, the new pod would fence the old before its final checkpoint
    rollingUpdate: null
  template:
    metadata:
      annotations:
        agent-sidecar-deployment: filled-in-later
    spec:
      initContainers:
        - name: agent-sidecar
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DEPLOYMENT_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['agent-sidecar-deployment']
            - name: SIDECAR_RUN_ID
              value: $(POD_NAMESPACE).deployment.$(DEPLOYMENT_NAME)
            - name: SIDECAR_LABEL
              value: namespace=$(POD_NAMESPACE)
