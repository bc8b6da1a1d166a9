package dialect_test

import (
	"testing"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/recovery"
)

func TestParseError(t *testing.T) {
	for _, c := range []struct {
		status      int
		body        string
		cause       recovery.Cause
		recoverable bool
		implied     int
	}{
		{0, `{"type":"error","error":{"type":"overloaded_error"}}`, recovery.CauseOverloaded, true, 529},
		{0, `{"type":"error","error":{"type":"invalid_request_error"}}`, recovery.CauseRejected, false, 400},
		{0, `{"error":{"type":"invalid_request_error","code":"rate_limit_exceeded"}}`, recovery.CauseRateLimited, true, 429},
		{0, `{"error":{"code":"insufficient_quota"}}`, recovery.CauseQuota, false, 429},
		{0, `{"error":{"code":502,"message":"Provider returned error"}}`, recovery.CauseServerError, true, 502},
		{0, `{"object":"error","type":"BadRequestError","code":400}`, recovery.CauseRejected, false, 400},
		{0, `{"error":"engine died"}`, recovery.CauseServerError, true, 500},
		{429, `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, recovery.CauseQuota, false, 429},
		{429, `{"error":{"type":"rate_limit_error","details":{"error_code":"ramp_limit_exceeded"}}}`, recovery.CauseRateLimited, true, 429},
		{429, `{"error":{"type":"insufficient_quota","code":null}}`, recovery.CauseQuota, false, 429},
		{429, `[{"error":{"code":429,"details":[{"violations":[{"quotaId":"GenerateRequestsPerDayPerProject"}]}]}}]`, recovery.CauseQuota, false, 429},
		{502, `<html>Bad gateway</html>`, recovery.CauseServerError, true, 502},
	} {
		if f := dialect.ParseError(c.status, c.body); f.Cause != c.cause || f.Recoverable != c.recoverable || f.Status != c.implied {
			t.Errorf("%s: got %+v", c.body, f.Failure)
		}
	}
	if f := dialect.ParseError(429, `{"error":{"details":[{"@type":"x"},{"retryDelay":"17s"}]}}`); f.RetryAfter != 17*time.Second {
		t.Errorf("retryDelay gave %v", f.RetryAfter)
	}
}
