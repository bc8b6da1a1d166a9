rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a run alerts by its newest pod's word, even if that was scraped only once
    interval: 1m
    input_series:
      - {series: 'sidecar_run_last_seen_seconds{run_id="bad", state="failed", cause="key_refused"}', values: _ 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="retried", instance="a", state="failed", cause="crash"}', values: _ 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="retried", instance="b", state="finished"}', values: _ _ 120}
      - {series: 'sidecar_run_last_seen_seconds{run_id="dear", state="stopped", cause="max_run_cost"}', values: _ 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="moved", state="stopped", cause="signal"}', values: _ 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="lost", state="running"}', values: 0 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="done", state="running"}', values: 0 60}
      - {series: 'sidecar_run_last_seen_seconds{run_id="done", state="finished"}', values: _ _ 120}
      - {series: 'sidecar_run_last_seen_seconds{run_id="long", state="running"}', values: 0+60x30}
    alert_rule_test:
      - alertname: SidecarRunFailed
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, run_id: bad, state: failed, cause: key_refused}
            exp_annotations:
              summary: "Run bad failed: key_refused."
              runbook: docs/reference/runbook.md#sidecarrunfailed
      - alertname: SidecarRunHalted
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, run_id: dear, state: stopped, cause: max_run_cost}
            exp_annotations:
              summary: "Run dear was stopped by max_run_cost."
              runbook: docs/reference/runbook.md#sidecarrunhalted
      - {alertname: SidecarRunSilent, eval_time: 9m}
      - alertname: SidecarRunSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, run_id: lost, state: running}
            exp_annotations:
              summary: "Run lost has not ended, and no pod of it has been heard from for 10 minutes."
              runbook: docs/reference/runbook.md#sidecarrunsilent
      - {alertname: SidecarRunFailed, eval_time: 20m}

  - name: the very first failures alert, later ones too, and the agent's own 4xx never
    interval: 1m
    input_series:
      - {series: 'sidecar_failures_total{route="r", upstream="a", cause="reset", reason="budget_exhausted", injected="false"}', values: _x5 3x24 7x10}
      - {series: 'sidecar_failures_total{route="r", upstream="a", cause="rejected", reason="not_recoverable", injected="false"}', values: 1+1x40}
      - {series: 'sidecar_requests_total{route="r"}', values: 1+3x40}
    alert_rule_test:
      - {alertname: SidecarGivingUp, eval_time: 4m}
      - alertname: SidecarGivingUp
        eval_time: 6m
        exp_alerts: &givingUp
          - exp_labels: {severity: critical, route: r, upstream: a, cause: reset, reason: budget_exhausted, injected: "false"}
            exp_annotations:
              summary: Requests to a fail with reset, and reach agents (budget_exhausted).
              runbook: docs/reference/runbook.md#sidecargivingup
      - {alertname: SidecarGivingUp, eval_time: 25m}
      - {alertname: SidecarGivingUp, eval_time: 32m, exp_alerts: *givingUp}

  - name: a few failures among very many requests, or a single one, wake nobody
    interval: 1m
    input_series:
      - {series: 'sidecar_failures_total{route="busy", cause="reset"}', values: 0+1x20}
      - {series: 'sidecar_requests_total{route="busy"}', values: 0+100000x20}
      - {series: 'sidecar_failures_total{route="quiet", cause="reset"}', values: _x15 1x5}
      - {series: 'sidecar_requests_total{route="quiet"}', values: _x15 1x5}
    alert_rule_test:
      - {alertname: SidecarGivingUp, eval_time: 18m}

  - name: a missed scrape does not make old failures new
    interval: 1m
    input_series:
      - {series: 'sidecar_failures_total{upstream="a", cause="reset"}', values: 5x19 stale 5x20}
      - {series: 'sidecar_requests_total', values: 5+1x40}
    alert_rule_test:
      - {alertname: SidecarGivingUp, eval_time: 30m}

  - name: a spent quota alerts though its pod has ended since
    interval: 1m
    input_series:
      - {series: 'sidecar_attempts_total{upstream="a", cause="quota"}', values: _x5 1 stale}
    alert_rule_test:
      - alertname: SidecarUpstreamUnusable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a, cause: quota}
            exp_annotations:
              summary: "a cannot be used until someone acts: quota."
              runbook: docs/reference/runbook.md#sidecarupstreamunusable
      - {alertname: SidecarUpstreamUnusable, eval_time: 20m}

  - name: a revoked key alerts once for the fleet, and a token that expires now and then does not
    interval: 1m
    input_series:
      - {series: 'sidecar_attempts_total{upstream="a", instance="one", cause="key_refused"}', values: _x5 1 stale}
      - {series: 'sidecar_attempts_total{upstream="a", instance="two", cause="key_refused"}', values: _x5 1 stale}
      - {series: 'sidecar_attempts_total{upstream="b", cause="key_refused"}', values: _x5 1x10}
      - {series: 'sidecar_attempts_total{upstream="b", cause="none"}', values: 0+100x15}
    alert_rule_test:
      - alertname: SidecarKeyRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a}
            exp_annotations:
              summary: a refuses the key of 100% of model calls.
              runbook: docs/reference/runbook.md#sidecarkeyrefused

  - name: a drill of one stream in three alerts as a drill; rare failures and tiny numbers do not
    interval: 1m
    input_series:
      - {series: 'sidecar_attempts_total{upstream="a", model="m", cause="none", injected="false"}', values: 0+3x30}
      - {series: 'sidecar_attempts_total{upstream="a", model="m", cause="reset", injected="true"}', values: 0+1x30}
      - {series: 'sidecar_attempts_total{upstream="busy", model="m", cause="none", injected="false"}', values: 0+100x30}
      - {series: 'sidecar_attempts_total{upstream="busy", model="m", cause="reset", injected="false"}', values: 0+1x30}
      - {series: 'sidecar_attempts_total{upstream="quiet", model="m", cause="reset", injected="false"}', values: _x15 2x15}
    alert_rule_test:
      - alertname: SidecarUpstreamDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a, model: m, injected: "true"}
            exp_annotations:
              summary: "Drill: 25% of sends to a for m fail."
              runbook: docs/reference/runbook.md#sidecarupstreamdegraded

  - name: a store goes down under two pods, alerts once, and comes back
    interval: 1m
    input_series:
      - {series: 'sidecar_checkpoint_consecutive_failures{instance="pod"}', values: 0+1x30 0x5}
      - {series: 'sidecar_checkpoint_consecutive_failures{instance="other"}', values: 0+1x30 0x5}
      - {series: 'sidecar_checkpoint_unsaved_age_seconds{instance="pod"}', values: 0+60x30 0x5}
      - {series: 'sidecar_checkpoint_unsaved_age_seconds{instance="other"}', values: 0+60x30 0x5}
    alert_rule_test:
      - {alertname: SidecarCheckpointsFailing, eval_time: 4m}
      - alertname: SidecarCheckpointsFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Pods in which three or more checkpoints in a row have failed: 2."
              runbook: docs/reference/runbook.md#sidecarcheckpointsfailing
      - {alertname: SidecarWorkAtRisk, eval_time: 20m}
      - alertname: SidecarWorkAtRisk
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Pods that would lose over 20 minutes of work if they died now: 2."
              runbook: docs/reference/runbook.md#sidecarworkatrisk
      - {alertname: SidecarCheckpointsFailing, eval_time: 32m}
      - {alertname: SidecarWorkAtRisk, eval_time: 32m}

  - name: unreadable files alert, and a refused declaration does not
    interval: 1m
    input_series:
      - {series: 'sidecar_checkpoint_problems_total{instance="pod", kind="partial"}', values: 1x20}
      - {series: 'sidecar_checkpoint_problems_total{instance="other", kind="declaration"}', values: 1x20}
    alert_rule_test:
      - alertname: SidecarCheckpointPartial
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: pod}
            exp_annotations:
              summary: pod cannot read some files of its workspace.
              runbook: docs/reference/runbook.md#sidecarcheckpointpartial

  - name: a slow restore is fine, and a stuck one is not
    interval: 1m
    input_series:
      - {series: 'sidecar_checkpoint_ready{instance="slow"}', values: 0x8 1x10}
      - {series: 'sidecar_checkpoint_ready{instance="stuck"}', values: 0x18}
      - {series: 'sidecar_checkpoint_ready{instance="new"}', values: _x7 0x10}
    alert_rule_test:
      - {alertname: SidecarWorkspaceNotReady, eval_time: 8m}
      - alertname: SidecarWorkspaceNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Pods that have held their agent back for 10 minutes, because the workspace is not ready: 1."
              runbook: docs/reference/runbook.md#sidecarworkspacenotready

  - name: a pod is replaced while it still runs
    interval: 1m
    input_series:
      - {series: 'sidecar_checkpoint_fenced{instance="old"}', values: 0x4 1x30}
      - {series: 'sidecar_checkpoint_handed_over{instance="old"}', values: 1x35}
      - {series: 'sidecar_checkpoint_handed_over{instance="new"}', values: _x5 0x30}
    alert_rule_test:
      - alertname: SidecarFenced
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: old}
            exp_annotations:
              summary: old still runs, but a newer pod has taken its run.
              runbook: docs/reference/runbook.md#sidecarfenced
      - alertname: SidecarUncleanHandoff
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: info, instance: new}
            exp_annotations:
              summary: The pod before new stopped without saving all its work.
              runbook: docs/reference/runbook.md#sidecaruncleanhandoff
      - {alertname: SidecarUncleanHandoff, eval_time: 25m}

  - name: a sidecar stays down, and others cannot reach their collector
    interval: 1m
    input_series:
      - {series: 'up{job="agent-sidecar", instance="pod"}', values: 1 0x20}
      - {series: 'up{job="agent-sidecar", instance="ended"}', values: 1 0x20}
      - {series: 'sidecar_run_last_seen_seconds{job="agent-sidecar", instance="ended", state="finished"}', values: "1"}
      - {series: 'sidecar_run_last_seen_seconds{job="agent-sidecar", instance="pod", state="running"}', values: "1"}
      - {series: 'up{job="agent-sidecar", instance="restarted"}', values: 1x4 0 0 1x14}
      - {series: 'sidecar_telemetry_errors_total{signal="traces"}', values: 1+4x20}
      - {series: 'sidecar_telemetry_errors_total{signal="logs"}', values: 1x20}
    alert_rule_test:
      - alertname: SidecarDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: agent-sidecar, instance: pod}
            exp_annotations:
              summary: pod does not answer scrapes, so its agent may have no model.
              runbook: docs/reference/runbook.md#sidecardown
      - alertname: SidecarTelemetryFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, signal: traces}
            exp_annotations:
              summary: Sidecars cannot export traces.
              runbook: docs/reference/runbook.md#sidecartelemetryfailing
