package proxy

import (
	"net/http"
	"testing"
	"time"
)

func TestAStatedResetIsRead(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for _, c := range []struct {
		header http.Header
		body   string
		in     time.Duration
	}{
		{body: `{"error":{"resets_at":1800000060}}`, in: time.Minute},
		{body: `{"error":{"resets_in_seconds":90}}`, in: 90 * time.Second},
		{body: `{"error":{"resets_at":1}}`},
		{header: http.Header{"Anthropic-Ratelimit-Unified-Status": {"rejected"}, "Anthropic-Ratelimit-Unified-Reset": {"1800003600"}}, in: time.Hour},
		{header: http.Header{"Anthropic-Ratelimit-Unified-Status": {"allowed"}, "Anthropic-Ratelimit-Unified-Reset": {"1800003600"}}},
		{header: http.Header{"Anthropic-Ratelimit-Tokens-Remaining": {"0"}, "Anthropic-Ratelimit-Tokens-Reset": {"2027-01-15T08:00:30Z"}}, in: 30 * time.Second},
		{header: http.Header{
			"X-Ratelimit-Remaining-Tokens": {"0"}, "X-Ratelimit-Reset-Tokens": {"6m0s"}, "X-Ratelimit-Remaining-Requests": {"7"}, "X-Ratelimit-Reset-Requests": {"9h"},
		}, in: 6 * time.Minute},
	} {
		if got := statedReset(c.header, c.body, now); got.IsZero() != (c.in == 0) || c.in != 0 && got.Sub(now) != c.in {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
