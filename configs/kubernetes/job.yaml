# One task for Claude Code, which a new pod carries on when the last one dies.
# It needs Kubernetes 1.29 or later, and the ConfigMap and the Secret that
# docs/reference/deploy.md makes. Change TASK and the two images.
apiVersion: batch/v1
kind: Job
metadata:
  name: count
spec:
  completionMode: Indexed # gives each completion a number that its replacement inherits
  completions: 1
  podReplacementPolicy: Failed # the old pod stores its final checkpoint before the new one restores
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore # a drain or a preemption is not the agent's failure
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 90 # 25 for the agent, then 60 for the sidecar
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # One UID, the agent image's: the sidecar reads the agent's private files, and restores them.
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault

      initContainers:
        - name: agent-sidecar
          image: agent-sidecar:dev
          restartPolicy: Always # a native sidecar: started before the agent, stopped after it
          args:
            - serve
            - --hold=8m # nobody watches the text arrive, so let every cut be an identical retry
          envFrom:
            - configMapRef:
                name: agent-sidecar # SIDECAR_STORE, and any other setting
            - secretRef:
                name: agent-sidecar # the model's key, the store's credentials, and SENTRY_DSN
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
            - name: SIDECAR_WORKSPACE
              value: /workspace
            - name: SIDECAR_STATE_DIR
              value: /var/lib/sidecar
            - name: SIDECAR_INSTALL_WRAPPER # as /var/lib/sidecar/agent/sidecar
              value: "true"
            - name: SIDECAR_SHUTDOWN_TIMEOUT
              value: 60s
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.namespace.name=$(POD_NAMESPACE)
          ports:
            - name: sidecar-admin
              containerPort: 7462
          startupProbe: # holds the agent back until the workspace is restored, for up to 30 minutes a try
            httpGet: {path: /readyz, port: 7462}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: 7462}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe: # patient, since a restart cuts the agent's streams
            httpGet: {path: /healthz, port: 7462}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # no CPU limit: tool calls wait while the workspace is read
            requests: {cpu: 100m, memory: 128Mi, ephemeral-storage: 1Gi}
            limits: {memory: 512Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: sidecar-state, mountPath: /var/lib/sidecar}

      containers:
        - name: agent
          image: my-agent:dev # needs claude and sh
          command:
            - sh
            - -ec
            - |
              mkdir -p "$HOME" /workspace/project
              cd /workspace/project
              # In a new pod the wrapper makes this same command resume the conversation.
              exec /var/lib/sidecar/agent/sidecar wrap -- \
                claude -p "$TASK" --permission-mode acceptEdits --allowedTools Bash --output-format stream-json --verbose
          env:
            - name: TASK
              value: Append the numbers 1 to 30 to count.txt, one shell call each, with a sleep of 5 seconds in every call.
            - name: HOME
              value: /tmp/home
            - name: ANTHROPIC_BASE_URL
              value: http://127.0.0.1:7461/anthropic
            - name: ANTHROPIC_API_KEY # the agent wants one, and the sidecar replaces it
              value: held-by-sidecar
            - name: DISABLE_AUTOUPDATER
              value: "1"
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: sidecar-state, mountPath: /var/lib/sidecar/agent, subPath: agent}
            - {name: tmp, mountPath: /tmp}

      volumes:
        - {name: workspace, emptyDir: {}}
        - {name: sidecar-state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
