# An OpenTelemetry Collector for a fleet of sidecars. It takes their traces,
# metrics and logs, and passes them to the OTLP/HTTP back end that
# OTLP_BACKEND_ENDPOINT names. It needs only the core distribution.
#
# On each sidecar: OTEL_EXPORTER_OTLP_ENDPOINT=http://COLLECTOR:4318
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_LISTEN_HOST:-0.0.0.0}:4317
      http:
        endpoint: ${env:OTLP_LISTEN_HOST:-0.0.0.0}:4318

# No tail sampling: a turn's spans arrive over minutes or hours, and a sampler
# would decide on the first few. Set OTEL_TRACES_SAMPLER on the sidecars, which
# keeps or drops whole turns.
processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch:
    timeout: 1s

exporters:
  otlphttp:
    endpoint: ${env:OTLP_BACKEND_ENDPOINT}
    # headers:
    #   authorization: ${env:OTLP_BACKEND_AUTHORIZATION}

service:
  # Remove the pipelines that the back end does not take (Jaeger takes only
  # traces), and set OTEL_METRICS_EXPORTER or OTEL_LOGS_EXPORTER to none.
  pipelines:
    traces: &forward
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlphttp]
    metrics: *forward
    logs: *forward
