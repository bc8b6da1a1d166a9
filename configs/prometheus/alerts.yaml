# Alerts for agent-sidecar. Test a change with: promtool test rules alerts_test.yaml
#
# A counter's series is born with its first failure, already at 1, and
# increase() cannot see that step. So each count below is "the whole value of a
# series that is new in the window, or else its increase".
groups:
  - name: agent-sidecar-requests
    rules:
      - alert: SidecarGivingUp
        expr: |
          sum by (job, upstream, cause, reason, injected) (
            max_over_time(sidecar_failures_total{cause!~"rejected|unavailable|quota|certificate"}[10m])
            unless last_over_time(sidecar_failures_total{cause!~"rejected|unavailable|quota|certificate"}[10m] offset 10m)
            or increase(sidecar_failures_total{cause!~"rejected|unavailable|quota|certificate"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ if eq $labels.injected "true" }}Drill: {{ end }}Requests to {{ $labels.upstream }} fail with {{ $labels.cause }}, and reach agents ({{ $labels.reason }}).'
          runbook: docs/runbook.md#sidecargivingup

      - alert: SidecarUpstreamUnusable
        expr: |
          sum by (job, upstream, cause) (
            max_over_time(sidecar_attempts_total{cause=~"quota|certificate"}[10m])
            unless last_over_time(sidecar_attempts_total{cause=~"quota|certificate"}[10m] offset 10m)
            or increase(sidecar_attempts_total{cause=~"quota|certificate"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.upstream }} cannot be used until someone acts: {{ $labels.cause }}.'
          runbook: docs/runbook.md#sidecarupstreamunusable

      - alert: SidecarUpstreamDegraded
        expr: |
          (sum by (job, upstream, model, injected) (
            max_over_time(sidecar_attempts_total{cause!~"none|rejected"}[10m])
            unless last_over_time(sidecar_attempts_total{cause!~"none|rejected"}[10m] offset 10m)
            or increase(sidecar_attempts_total{cause!~"none|rejected"}[10m])
          ) >= 5)
          / ignoring (injected) group_left
          sum by (job, upstream, model) (
            max_over_time(sidecar_attempts_total[10m])
            unless last_over_time(sidecar_attempts_total[10m] offset 10m)
            or increase(sidecar_attempts_total[10m])
          ) > 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ if eq $labels.injected "true" }}Drill: {{ end }}{{ $value | humanizePercentage }} of sends to {{ $labels.upstream }} for {{ $labels.model }} fail.'
          runbook: docs/runbook.md#sidecarupstreamdegraded

  - name: agent-sidecar-checkpoints
    rules:
      - alert: SidecarCheckpointsFailing
        expr: sidecar_checkpoint_consecutive_failures >= 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} checkpoints in a row have failed in {{ $labels.instance }}.'
          runbook: docs/runbook.md#sidecarcheckpointsfailing

      - alert: SidecarWorkAtRisk
        expr: sidecar_checkpoint_unsaved_age_seconds > 1200
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} would lose {{ $value | humanizeDuration }} of work if it died now.'
          runbook: docs/runbook.md#sidecarworkatrisk

      - alert: SidecarCheckpointPartial
        expr: |
          sum by (job, instance) (
            max_over_time(sidecar_checkpoint_problems_total{kind="partial"}[10m])
            unless last_over_time(sidecar_checkpoint_problems_total{kind="partial"}[10m] offset 10m)
            or increase(sidecar_checkpoint_problems_total{kind="partial"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot read some files of its workspace.'
          runbook: docs/runbook.md#sidecarcheckpointpartial

      - alert: SidecarWorkspaceNotReady
        expr: sidecar_checkpoint_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} holds its agent back, because the workspace is not ready.'
          runbook: docs/runbook.md#sidecarworkspacenotready

      - alert: SidecarFenced
        expr: sidecar_checkpoint_fenced == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} still runs, but a newer pod has taken its run.'
          runbook: docs/runbook.md#sidecarfenced

      - alert: SidecarUncleanHandoff
        expr: |
          sidecar_checkpoint_handed_over == 0
          unless last_over_time(sidecar_checkpoint_handed_over[10m] offset 15m)
        labels: {severity: info}
        annotations:
          summary: 'The pod before {{ $labels.instance }} stopped without saving all its work.'
          runbook: docs/runbook.md#sidecaruncleanhandoff

  - name: agent-sidecar-health
    rules:
      - alert: SidecarDown
        expr: up{job="agent-sidecar"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes, so its agent may have no model.'
          runbook: docs/runbook.md#sidecardown

      - alert: SidecarTelemetryFailing
        expr: |
          sum by (job, signal) (
            max_over_time(sidecar_telemetry_errors_total[10m])
            unless last_over_time(sidecar_telemetry_errors_total[10m] offset 10m)
            or increase(sidecar_telemetry_errors_total[10m])
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Sidecars cannot export {{ $labels.signal }}.'
          runbook: docs/runbook.md#sidecartelemetryfailing
