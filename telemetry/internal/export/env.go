// Package export builds the OTLP exporters that the environment asks for, and
// watches their health.
package export

import (
	"fmt"
	"net/url"
	"os"
	"strings"
)

// Signal names a destination of telemetry.
type Signal string

// The signals. The first three are spelt as in the OTEL_* variables.
const (
	Traces       Signal = "traces"
	Metrics      Signal = "metrics"
	Logs         Signal = "logs"
	Sentry       Signal = "sentry"
	SentryTraces Signal = "sentry_traces"
)

type transport int

const (
	off transport = iota
	overHTTP
	overGRPC
)

// Disabled reports whether OTEL_SDK_DISABLED rules out all OTLP export.
func Disabled() bool { return strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") }

// ReadsTraceparent reports whether OTEL_PROPAGATORS lets a request join the agent's trace.
func ReadsTraceparent() (bool, error) {
	const key = "OTEL_PROPAGATORS"
	names := list(key)
	reads := len(names) == 0
	var err error
	for _, name := range names {
		switch name {
		case "tracecontext":
			reads = true
		case "baggage", "none":
		default:
			err = fmt.Errorf("%s names %q; the sidecar reads only tracecontext", key, name)
		}
	}
	return reads, err
}

// transportFor reads the variables that the SDK leaves to its caller. It can
// return an error beside a transport, when only a part of a list is unusable.
func transportFor(s Signal) (transport, error) {
	if Disabled() {
		return off, nil
	}
	upper := strings.ToUpper(string(s))
	endpointKey, endpoint := otlpSetting(upper, "ENDPOINT")

	// Without an endpoint the SDK would try localhost, so that takes an explicit "otlp".
	exporterKey := "OTEL_" + upper + "_EXPORTER"
	names := list(exporterKey)
	wanted := len(names) == 0 && endpoint != ""
	var unknown error
	for _, name := range names {
		switch {
		case name == "otlp":
			wanted = true
		case name == "none", name == "prometheus" && s == Metrics:
		default:
			unknown = fmt.Errorf("%s names %q; use otlp or none", exporterKey, name)
		}
	}
	if !wanted {
		return off, unknown
	}
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || !usable(u)) {
		return off, fmt.Errorf("%s must be a URL that starts with http:// or https://, such as http://collector:4318", endpointKey)
	}

	switch key, protocol := otlpSetting(upper, "PROTOCOL"); strings.ToLower(protocol) {
	case "", "http/protobuf", "http/json":
		return overHTTP, unknown
	case "grpc":
		return overGRPC, unknown
	default:
		return off, fmt.Errorf("%s is %q; use http/protobuf or grpc", key, protocol)
	}
}

func usable(endpoint *url.URL) bool {
	return (endpoint.Scheme == "http" || endpoint.Scheme == "https") && endpoint.Host != ""
}

// otlpSetting returns the signal's own variable if it is set, or else the shared one.
func otlpSetting(signal, name string) (key, value string) {
	key = "OTEL_EXPORTER_OTLP_" + signal + "_" + name
	if getenv(key) == "" {
		key = "OTEL_EXPORTER_OTLP_" + name
	}
	return key, getenv(key)
}

func list(key string) []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv(key)), ",", " "))
}

func getenv(key string) string { return strings.TrimSpace(os.Getenv(key)) }
