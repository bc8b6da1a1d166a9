package proxy

import (
	"net/http"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// statedReset returns when a refusal says that its limit is lifted, or zero. Retry-After is read apart from this.
func statedReset(header http.Header, body string, now time.Time) (latest time.Time) {
	note := func(t time.Time) {
		if t.After(now) && t.After(latest) {
			latest = t
		}
	}
	// Subscriptions: ChatGPT's, and Claude's.
	note(time.Unix(gjson.Get(body, "error.resets_at").Int(), 0))
	note(now.Add(time.Duration(gjson.Get(body, "error.resets_in_seconds").Int()) * time.Second))
	if header.Get("Anthropic-Ratelimit-Unified-Status") == "rejected" {
		seconds, _ := strconv.ParseInt(header.Get("Anthropic-Ratelimit-Unified-Reset"), 10, 64) // 0 is long past
		note(time.Unix(seconds, 0))
	}
	// Every answer has these, so only a limit with nothing left counts.
	for _, limit := range []string{"Requests", "Tokens", "Input-Tokens", "Output-Tokens"} {
		if at, err := time.Parse(time.RFC3339, header.Get("Anthropic-Ratelimit-"+limit+"-Reset")); err == nil && header.Get("Anthropic-Ratelimit-"+limit+"-Remaining") == "0" {
			note(at)
		}
		if wait, err := time.ParseDuration(header.Get("X-Ratelimit-Reset-" + limit)); err == nil && header.Get("X-Ratelimit-Remaining-"+limit) == "0" {
			note(now.Add(wait))
		}
	}
	return latest
}
