# Adds the sidecar to every new pod that has the label "agent-sidecar: enabled".
# Set the image below, and apply this once to the cluster. It needs Kubernetes 1.36, or
# 1.34 with MutatingAdmissionPolicy turned on. docs/reference/deploy.md says what a pod gets.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: agent-sidecar
spec:
  failurePolicy: Fail # a labelled pod must not run unprotected
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: {agent-sidecar: enabled}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: has-no-sidecar
      expression: "!object.spec.?initContainers.orValue([]).exists(c, c.name == 'agent-sidecar')"
  variables:
    - name: image
      expression: "'agent-sidecar:dev'"
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: index # of the agent's container; a name that none has refuses the pod
      expression: >-
        'agent-sidecar/container' in variables.annotations
          ? object.spec.containers.map(c, c.name).indexOf(variables.annotations['agent-sidecar/container']) : 0
    - name: agent
      expression: object.spec.containers[variables.index]
    - name: at
      expression: "'/spec/containers/' + string(variables.index)"
    - name: uid # the sidecar reads the agent's private files, and restores them
      expression: variables.agent.?securityContext.?runAsUser.orValue(object.spec.?securityContext.?runAsUser.orValue(1000))
    - name: workspace # the agent's own mount, if it has one
      expression: variables.agent.?volumeMounts.orValue([]).filter(m, m.mountPath == '/workspace')
    - name: names
      expression: variables.agent.?env.orValue([]).map(e, e.name)
    - name: urls
      expression: >-
        [['ANTHROPIC_BASE_URL', '/anthropic'], ['OPENAI_BASE_URL', '/openai/v1'], ['GOOGLE_GEMINI_BASE_URL', '/gemini']]
    - name: ownURLs # the agent's own, where the sidecar's default routes are to lead
      expression: variables.agent.?env.orValue([]).filter(e, variables.urls.exists(u, u[0] == e.name))
    - name: runID
      expression: >-
        'agent-sidecar/run-id' in variables.annotations ? string(variables.annotations['agent-sidecar/run-id'])
        : 'batch.kubernetes.io/job-completion-index' in variables.annotations
          ? '$(POD_NAMESPACE).job.' + object.metadata.labels['batch.kubernetes.io/job-name'] + '.' + variables.annotations['batch.kubernetes.io/job-completion-index']
            + '.' + object.metadata.labels['batch.kubernetes.io/controller-uid']
        : 'agent-sidecar/deployment' in variables.annotations ? '$(POD_NAMESPACE).deployment.' + variables.annotations['agent-sidecar/deployment']
        : 'statefulset.kubernetes.io/pod-name' in object.metadata.labels ? '$(POD_NAMESPACE).statefulset.$(POD_NAME)'
        : '$(POD_NAMESPACE).pod.$(POD_NAME)'
    - name: labels # the pod's annotation may add more, as team=payments,task=42
      expression: >-
        'namespace=$(POD_NAMESPACE)'
          + object.metadata.?labels[?'batch.kubernetes.io/job-name'].optMap(name, ',job=' + string(name)).orValue('')
          + variables.annotations[?'agent-sidecar/label'].optMap(more, ',' + string(more)).orValue('')
  mutations:
    # A JSON patch cannot add to a list that is not there. Inside an Object, the API server
    # takes a plain map only if it is flat and in no list, hence the long type names.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}]) +
          [
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{name: 'sidecar-state', emptyDir: {}}},
            JSONPatch{op: 'add', path: '/spec/initContainers/0', value: Object.spec.initContainers{
              name: 'agent-sidecar',
              image: variables.image,
              restartPolicy: 'Always',
              envFrom: [
                Object.spec.initContainers.envFrom{configMapRef: {'name': 'agent-sidecar'}},
                Object.spec.initContainers.envFrom{secretRef: {'name': 'agent-sidecar'}}
              ],
              env: [
                Object.spec.initContainers.env{name: 'POD_NAMESPACE', valueFrom: Object.spec.initContainers.env.valueFrom{fieldRef: {'fieldPath': 'metadata.namespace'}}},
                Object.spec.initContainers.env{name: 'POD_NAME', valueFrom: Object.spec.initContainers.env.valueFrom{fieldRef: {'fieldPath': 'metadata.name'}}},
                Object.spec.initContainers.env{name: 'SIDECAR_RUN_ID', value: variables.runID},
                Object.spec.initContainers.env{name: 'SIDECAR_LABEL', value: variables.labels},
                Object.spec.initContainers.env{name: 'SIDECAR_HOLD', value: variables.annotations[?'agent-sidecar/hold'].orValue('8m')},
                Object.spec.initContainers.env{name: 'SIDECAR_WORKSPACE', value: '/workspace'},
                Object.spec.initContainers.env{name: 'SIDECAR_STATE_DIR', value: '/var/lib/sidecar'},
                Object.spec.initContainers.env{name: 'SIDECAR_INSTALL_WRAPPER', value: 'true'},
                Object.spec.initContainers.env{name: 'SIDECAR_SHUTDOWN_TIMEOUT', value: '60s'},
                Object.spec.initContainers.env{name: 'OTEL_RESOURCE_ATTRIBUTES', value: 'k8s.namespace.name=$(POD_NAMESPACE)'}
              ],
              ports: [Object.spec.initContainers.ports{name: 'sidecar-admin', containerPort: 7462}],
              startupProbe: Object.spec.initContainers.startupProbe{
                httpGet: Object.spec.initContainers.startupProbe.httpGet{path: '/readyz', port: 7462},
                periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 900},
              readinessProbe: Object.spec.initContainers.readinessProbe{
                httpGet: Object.spec.initContainers.readinessProbe.httpGet{path: '/readyz', port: 7462},
                periodSeconds: 10, timeoutSeconds: 5},
              livenessProbe: Object.spec.initContainers.livenessProbe{
                httpGet: Object.spec.initContainers.livenessProbe.httpGet{path: '/healthz', port: 7462},
                periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6},
              resources: Object.spec.initContainers.resources{
                requests: {'cpu': '100m', 'memory': '128Mi', 'ephemeral-storage': '1Gi'}, limits: {'memory': '512Mi'}},
              terminationMessagePolicy: 'FallbackToLogsOnError',
              securityContext: Object.spec.initContainers.securityContext{
                runAsUser: variables.uid, runAsNonRoot: variables.uid != 0, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,
                capabilities: Object.spec.initContainers.securityContext.capabilities{drop: ['ALL']}, seccompProfile: {'type': 'RuntimeDefault'}},
              volumeMounts: [
                size(variables.workspace) > 0 ? variables.workspace[0] : dyn(Object.spec.initContainers.volumeMounts{name: 'sidecar-workspace', mountPath: '/workspace'}),
                dyn(Object.spec.initContainers.volumeMounts{name: 'sidecar-state', mountPath: '/var/lib/sidecar'})
              ]
            }}
          ] +
          variables.ownURLs.map(e, JSONPatch{op: 'add', path: '/spec/initContainers/0/env/-', value: has(e.valueFrom)
            ? Object.spec.initContainers.env{name: 'SIDECAR_AGENT_' + e.name, valueFrom: dyn(e.valueFrom)}
            : Object.spec.initContainers.env{name: 'SIDECAR_AGENT_' + e.name, value: e.?value.orValue('')}}) +
          variables.agent.?envFrom.orValue([]).map(e, JSONPatch{op: 'add', path: '/spec/initContainers/0/envFrom/-', value: has(e.secretRef)
            ? Object.spec.initContainers.envFrom{prefix: 'SIDECAR_AGENT_' + e.?prefix.orValue(''), secretRef: dyn(e.secretRef)}
            : Object.spec.initContainers.envFrom{prefix: 'SIDECAR_AGENT_' + e.?prefix.orValue(''), configMapRef: dyn(e.configMapRef)}}) +
          (object.spec.?terminationGracePeriodSeconds.orValue(30) >= 90 ? [] : [JSONPatch{op: 'add', path: '/spec/terminationGracePeriodSeconds', value: 90}])
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(variables.agent.env) ? [] : [JSONPatch{op: 'add', path: variables.at + '/env', value: []}]) +
          (has(variables.agent.volumeMounts) ? [] : [JSONPatch{op: 'add', path: variables.at + '/volumeMounts', value: []}]) +
          (has(variables.agent.securityContext) ? [] : [JSONPatch{op: 'add', path: variables.at + '/securityContext', value: {}}]) +
          variables.urls.map(u, !variables.ownURLs.exists(e, e.name == u[0] && e.?value.orValue('').startsWith('http://127.0.0.1:7461')), JSONPatch{
            op: u[0] in variables.names ? 'replace' : 'add',
            path: variables.at + '/env/' + (u[0] in variables.names ? string(variables.names.lastIndexOf(u[0])) : '-'),
            value: {'name': u[0], 'value': 'http://127.0.0.1:7461' + u[1]}}) +
          [
            JSONPatch{op: 'add', path: variables.at + '/securityContext/runAsUser', value: variables.uid},
            JSONPatch{op: 'add', path: variables.at + '/volumeMounts/-', value: {'name': 'sidecar-state', 'mountPath': '/var/lib/sidecar/agent', 'subPath': 'agent'}}
          ] +
          (size(variables.workspace) > 0 ? [] : [
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{name: 'sidecar-workspace', emptyDir: {}}},
            JSONPatch{op: 'add', path: variables.at + '/volumeMounts/-', value: {'name': 'sidecar-workspace', 'mountPath': '/workspace'}}
          ])
---
# A pod does not say which of a Job's completions it is, unless the Job is indexed.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: agent-sidecar-jobs
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  matchConditions:
    - name: labelled
      expression: object.spec.template.?metadata.?labels[?'agent-sidecar'].orValue('') == 'enabled'
    - name: has-completions
      expression: has(object.spec.completions)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/completionMode', value: 'Indexed'},
           JSONPatch{op: 'add', path: '/spec/podReplacementPolicy', value: 'Failed'}]
---
# Nor does it say whether it is a Deployment's only replica, which can carry on from the last one.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: agent-sidecar-deployments
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: labelled
      expression: object.spec.template.?metadata.?labels[?'agent-sidecar'].orValue('') == 'enabled'
    - name: has-no-run-id
      expression: "!object.spec.template.metadata.?annotations[?'agent-sidecar/run-id'].hasValue()"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.replicas > 1
          ? (object.spec.template.metadata.?annotations[?'agent-sidecar/deployment'].hasValue()
            ? [JSONPatch{op: 'remove', path: '/spec/template/metadata/annotations/agent-sidecar~1deployment'}] : [])
          : (has(object.spec.template.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/spec/template/metadata/annotations', value: {}}]) + [
            JSONPatch{op: 'add', path: '/spec/template/metadata/annotations/agent-sidecar~1deployment', value: object.metadata.name},
            JSONPatch{op: 'add', path: '/spec/strategy', value: {'type': 'Recreate'}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: agent-sidecar}
spec: {policyName: agent-sidecar}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: agent-sidecar-jobs}
spec: {policyName: agent-sidecar-jobs}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: agent-sidecar-deployments}
spec: {policyName: agent-sidecar-deployments}
