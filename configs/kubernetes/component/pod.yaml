# What every kind of workload gets. The kind and the name here are placeholders.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 90 # 25 for the agent, then 60 for the sidecar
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
          envFrom:
            - configMapRef:
                name: agent-sidecar # SIDECAR_STORE, and any other setting
            - secretRef:
                name: agent-sidecar # the model's key, the store's credentials, and SENTRY_DSN
          env:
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
        - name: first-container
          env:
            - name: ANTHROPIC_BASE_URL
              value: http://127.0.0.1:7461/anthropic
              valueFrom: null
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:7461/openai/v1
              valueFrom: null
            - name: GOOGLE_GEMINI_BASE_URL
              value: http://127.0.0.1:7461/gemini
              valueFrom: null
          securityContext:
            runAsUser: null # the pod's, like the sidecar
            runAsGroup: null
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: sidecar-state, mountPath: /var/lib/sidecar/agent, subPath: agent}

      # A volume with no source is an emptyDir, and one that the workload has already keeps its own.
      volumes:
        - name: workspace
        - name: sidecar-state
