package export

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/resource"
)

// CaptureSDKErrors sends the SDK's complaints, mostly about the variables that
// it reads itself, to log, each once. The SDK takes this only as global state.
func CaptureSDKErrors(log *slog.Logger) {
	const maxDistinct = 32
	var mu sync.Mutex
	seen := map[string]bool{}
	report := func(err error) {
		// These are logged already, where their meaning is known.
		if errors.Is(err, resource.ErrPartialResource) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
			return
		}
		text := describe(err)
		mu.Lock()
		defer mu.Unlock()
		if !seen[text] && len(seen) < maxDistinct {
			seen[text] = true
			log.Error("OpenTelemetry reports a problem; check the OTEL_* variables", "error", text)
		}
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(report))
	otel.SetLogger(funcr.New(func(_, pairs string) {
		report(errors.New(strings.TrimPrefix(strings.ReplaceAll(pairs, `"`, ""), "msg=")))
	}, funcr.Options{}))
}
