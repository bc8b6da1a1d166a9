# Alerts for agent-sidecar. Test a change with: promtool test rules alerts_test.yaml
#
# A counter's series is born with its first failure, already at 1, and
# increase() cannot see that step. So each count below is "the whole value of a
# series that is new in the window, or else its increase".
groups:
  # Of a run's series, the one with the highest value has its newest pod's word.
  # Each alert's label "report" is the command that shows the run.
  - name: agent-sidecar-runs
    rules:
      - alert: SidecarRunFailed
        expr: |
          topk by (run_id, began) (1, max_over_time(sidecar_run_last_seen_seconds[15m]))
          and max_over_time(sidecar_run_last_seen_seconds{state="failed"}[15m])
        labels: {severity: critical}
        annotations:
          summary: 'Run {{ $labels.run_id }} failed: {{ $labels.cause }}.'
          runbook: docs/reference/runbook.md#sidecarrunfailed

      - alert: SidecarRunHalted
        expr: |
          topk by (run_id, began) (1, max_over_time(sidecar_run_last_seen_seconds[15m]))
          and max_over_time(sidecar_run_last_seen_seconds{state="stopped", cause!~"signal|interrupt|request|not_started"}[15m])
        labels: {severity: warning}
        annotations:
          summary: 'Run {{ $labels.run_id }} was stopped by {{ $labels.cause }}.'
          runbook: docs/reference/runbook.md#sidecarrunhalted

      - alert: SidecarRunSilent
        expr: |
          topk by (run_id, began) (1, max_over_time(sidecar_run_last_seen_seconds[1h])) < time() - 600
          and max_over_time(sidecar_run_last_seen_seconds{state="running", run_id!=""}[1h])
        labels: {severity: critical}
        annotations:
          summary: 'Run {{ $labels.run_id }} has not ended, and no pod of it has been heard from for 10 minutes.'
          runbook: docs/reference/runbook.md#sidecarrunsilent

  - name: agent-sidecar-requests
    rules:
      # Over 5% of a route's requests, and at least three. Sentry has the single ones.
      - alert: SidecarGivingUp
        expr: |
          sum by (job, route, upstream, cause, reason, injected) (
            max_over_time(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m])
            unless last_over_time(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m] offset 10m)
            or increase(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m])
          ) > 0
          and on (job, route)
          (sum by (job, route) (
            max_over_time(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m])
            unless last_over_time(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m] offset 10m)
            or increase(sidecar_failures_total{cause!~"rejected|key_refused|unavailable|quota|certificate"}[10m])
          ) >= 3)
          / sum by (job, route) (
            max_over_time(sidecar_requests_total[10m])
            unless last_over_time(sidecar_requests_total[10m] offset 10m)
            or increase(sidecar_requests_total[10m])
          ) > 0.05
        labels: {severity: critical}
        annotations:
          summary: '{{ if eq $labels.injected "true" }}Drill: {{ end }}Requests to {{ $labels.upstream }} fail with {{ $labels.cause }}, and reach agents ({{ $labels.reason }}).'
          runbook: docs/reference/runbook.md#sidecargivingup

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
          runbook: docs/reference/runbook.md#sidecarupstreamunusable

      # A share too, since an agent that logs in by OAuth meets a 401 whenever its token expires.
      - alert: SidecarKeyRefused
        expr: |
          sum by (job, upstream) (
            max_over_time(sidecar_attempts_total{cause="key_refused"}[10m])
            unless last_over_time(sidecar_attempts_total{cause="key_refused"}[10m] offset 10m)
            or increase(sidecar_attempts_total{cause="key_refused"}[10m])
          )
          / sum by (job, upstream) (
            max_over_time(sidecar_attempts_total[10m])
            unless last_over_time(sidecar_attempts_total[10m] offset 10m)
            or increase(sidecar_attempts_total[10m])
          ) > 0.05
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.upstream }} refuses the key of {{ $value | humanizePercentage }} of model calls.'
          runbook: docs/reference/runbook.md#sidecarkeyrefused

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
          runbook: docs/reference/runbook.md#sidecarupstreamdegraded

  # One store serves every pod, so what its outage causes alerts once, with the number of pods.
  - name: agent-sidecar-checkpoints
    rules:
      - alert: SidecarCheckpointsFailing
        expr: count by (job) (sidecar_checkpoint_consecutive_failures >= 3)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Pods in which three or more checkpoints in a row have failed: {{ $value }}.'
          runbook: docs/reference/runbook.md#sidecarcheckpointsfailing

      - alert: SidecarWorkAtRisk
        expr: count by (job) (sidecar_checkpoint_unsaved_age_seconds > 1200)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Pods that would lose over 20 minutes of work if they died now: {{ $value }}.'
          runbook: docs/reference/runbook.md#sidecarworkatrisk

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
          runbook: docs/reference/runbook.md#sidecarcheckpointpartial

      - alert: SidecarWorkspaceNotReady
        expr: count by (job) (sidecar_checkpoint_ready == 0 and sidecar_checkpoint_ready offset 10m == 0)
        labels: {severity: critical}
        annotations:
          summary: 'Pods that have held their agent back for 10 minutes, because the workspace is not ready: {{ $value }}.'
          runbook: docs/reference/runbook.md#sidecarworkspacenotready

      - alert: SidecarFenced
        expr: sidecar_checkpoint_fenced == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} still runs, but a newer pod has taken its run.'
          runbook: docs/reference/runbook.md#sidecarfenced

      - alert: SidecarUncleanHandoff
        expr: |
          min_over_time(sidecar_checkpoint_handed_over[10m]) == 0
          unless last_over_time(sidecar_checkpoint_handed_over[10m] offset 15m) == 0
        labels: {severity: info}
        annotations:
          summary: 'The pod before {{ $labels.instance }} stopped without saving all its work.'
          runbook: docs/reference/runbook.md#sidecaruncleanhandoff

  - name: agent-sidecar-health
    rules:
      # A sidecar whose run has ended is not missed.
      - alert: SidecarDown
        expr: |
          up{job="agent-sidecar"} == 0
          unless on (job, instance) (
            topk by (job, instance) (1, max_over_time(sidecar_run_last_seen_seconds[1d]))
            and max_over_time(sidecar_run_last_seen_seconds{state!="running"}[1d])
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes, so its agent may have no model.'
          runbook: docs/reference/runbook.md#sidecardown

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
          runbook: docs/reference/runbook.md#sidecartelemetryfailing
