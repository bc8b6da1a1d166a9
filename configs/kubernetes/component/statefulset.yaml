apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: agent-sidecar
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME # a replacement has the same one
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: SIDECAR_RUN_ID
              value: $(POD_NAMESPACE).statefulset.$(POD_NAME)
            - name: SIDECAR_LABEL
              value: namespace=$(POD_NAMESPACE)
