# Scrapes a sidecar, and loads the alerts. Start Prometheus with
# --enable-feature=exemplar-storage to get from a histogram to a trace.
global:
  scrape_interval: 15s # a stopping sidecar waits for one more, within its --shutdown-timeout

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: agent-sidecar
    static_configs:
      - targets: ["sidecar:7462"]

    # In Kubernetes, in place of static_configs:
    #
    # kubernetes_sd_configs:
    #   - role: pod
    # relabel_configs:
    #   - source_labels: [__meta_kubernetes_pod_container_port_number, __meta_kubernetes_pod_phase]
    #     regex: 7462;(Pending|Running) # a pod is Pending while its workspace is restored
    #     action: keep
    #   - source_labels: [__meta_kubernetes_namespace]
    #     target_label: namespace
    #   - source_labels: [__meta_kubernetes_pod_name]
    #     target_label: instance
