apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  completionMode: Indexed # gives each completion a number that its replacement inherits
  podReplacementPolicy: Failed # the old pod stores its final checkpoint before the new one restores
  template:
    spec:
      initContainers:
        - name: agent-sidecar
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: JOB_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: JOB_UID # a Job that is made again under this name is a new run
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: SIDECAR_RUN_ID
              value: $(POD_NAMESPACE).job.$(JOB_NAME).$(JOB_INDEX).$(JOB_UID)
            - name: SIDECAR_LABEL
              value: namespace=$(POD_NAMESPACE),job=$(JOB_NAME)
