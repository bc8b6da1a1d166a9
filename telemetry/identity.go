package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
)

// identity says who is speaking, in the form that each surface wants.
type identity struct {
	resource *resource.Resource
	fields   []slog.Attr
	// agent is gen_ai.agent.name: the service's name, if the operator chose one.
	agent string
	// onSpans is the part of the resource by which a run's spans are found.
	onSpans []attribute.KeyValue

	release, environment, instance string
	tags                           map[string]string
}

// identify returns a usable identity even beside an error, which means that a
// part of OTEL_RESOURCE_ATTRIBUTES was left out.
func identify(opts Options) (identity, error) {
	host, _ := os.Hostname() // identity without it is still worth having
	var pod string
	if getenv("KUBERNETES_SERVICE_HOST") != "" {
		pod = host
	}
	defaults := fields{
		slog.String("service.name", scope),
		slog.String("service.version", opts.Version),
		slog.String("service.instance.id", host),
		slog.String("k8s.pod.name", pod),
		slog.String("deployment.environment.name", getenv("SENTRY_ENVIRONMENT")),
		slog.String("sidecar.run_id", opts.RunID),
	}.present()
	res, err := resource.New(context.Background(),
		resource.WithAttributes(defaults.attributes("")...), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		err = fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES must be KEY=VALUE pairs, separated by commas: %w", err)
	}

	get := func(key attribute.Key) string {
		value, _ := res.Set().Value(key)
		return value.AsString()
	}
	who := fields{
		slog.String("run_id", opts.RunID),
		slog.String("pod", get("k8s.pod.name")),
		slog.String("namespace", get("k8s.namespace.name")),
	}.present()
	who = append(who, labelFields(opts.Labels)...)
	var agent string
	if name := get("service.name"); name != scope {
		agent = name
	}
	return identity{
		agent:    agent,
		resource: res,
		onSpans: fields{
			slog.String("sidecar.run_id", opts.RunID), slog.String("service.instance.id", get("service.instance.id")), slog.String("k8s.pod.name", get("k8s.pod.name")),
		}.present().attributes(""),
		fields:      who,
		release:     cmp.Or(getenv("SENTRY_RELEASE"), scope+"@"+cmp.Or(opts.Version, "unknown")),
		environment: cmp.Or(getenv("SENTRY_ENVIRONMENT"), get("deployment.environment.name")),
		instance:    cmp.Or(get("k8s.pod.name"), host),
		tags:        who.tags(),
	}, err
}

func getenv(key string) string { return strings.TrimSpace(os.Getenv(key)) }
