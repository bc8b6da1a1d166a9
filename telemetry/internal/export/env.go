// Package export builds the OTLP exporters that the environment asks for, and
// watches their health.
package export

import (
	"fmt"
	"os"
	"strings"
	"time"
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

const (
	otlpPrefix    = "OTEL_EXPORTER_OTLP_"
	exportTimeout = 10 * time.Second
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

// isWanted reports whether a signal is to be sent, and the part of OTEL_*_EXPORTER that is unusable.
func isWanted(s Signal, hasEndpoint bool) (wanted bool, unknown error) {
	if Disabled() {
		return false, nil
	}
	key := "OTEL_" + strings.ToUpper(string(s)) + "_EXPORTER"
	names := list(key)
	// Without an endpoint it would go to localhost, so that takes an explicit "otlp".
	wanted = len(names) == 0 && hasEndpoint
	for _, name := range names {
		switch {
		case name == "otlp":
			wanted = true
		case name == "none", name == "prometheus" && s == Metrics:
		default:
			unknown = fmt.Errorf("%s names %q; use otlp or none", key, name)
		}
	}
	return wanted, unknown
}

// otlpSetting returns the signal's own variable if it is set, or else the shared one.
func otlpSetting(s Signal, name string) (key, value string) {
	key = otlpPrefix + strings.ToUpper(string(s)) + "_" + name
	if getenv(key) == "" {
		key = otlpPrefix + name
	}
	return key, getenv(key)
}

func list(key string) []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv(key)), ",", " "))
}

func getenv(key string) string { return strings.TrimSpace(os.Getenv(key)) }
