# Scrapes every sidecar in a Kubernetes cluster, and loads the alerts.
# Start Prometheus with --enable-feature=exemplar-storage to get from a
# histogram to a trace.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: agent-sidecar
    # Outside Kubernetes, replace all that follows with:
    #   static_configs: [{targets: ["sidecar:7462"]}]
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_number, __meta_kubernetes_pod_phase]
        # A pod is Pending while its sidecar restores the workspace.
        regex: 7462;(Pending|Running)
        action: keep
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
