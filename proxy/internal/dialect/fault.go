package dialect

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/recovery"
)

// Fault is a failure, with what the upstream said about it.
type Fault struct {
	// Failure.Message is in the sidecar's own words. Left empty, the loop words it.
	recovery.Failure
	// Said is the upstream's message. It may quote a prompt or a key, so it
	// goes to the agent as it is and to telemetry only scrubbed.
	Said string
	// Body is the upstream's error as JSON, if it gave one.
	Body string
	// Reason and Obstacle say why the request is given up. The loop sets them for Fail.
	Reason   recovery.Reason
	Obstacle string
}

// Words returns the message for the agent.
func (f Fault) Words() string { return cmp.Or(f.Said, "agent-sidecar: "+f.Message) }

// Broken returns the fault of a stream that breaks its protocol.
func Broken(cause recovery.Cause, message string) Fault {
	return Fault{Failure: recovery.Failure{Cause: cause, Recoverable: true, Message: message}}
}

// ParseError reads an error in the forms of Anthropic, OpenAI, Google and the
// servers that copy them. Status is 0 for an error inside a stream, which is
// then given the status that it stands for.
func ParseError(status int, body string) Fault {
	var f Fault
	var root gjson.Result
	if ValidJSON(body) {
		if root = gjson.Parse(body); root.IsArray() { // Google wraps it at times
			root = root.Get("0")
		}
	}
	e := root
	if inner := root.Get("error"); inner.IsObject() {
		e = inner
	}
	if root.IsObject() {
		f.Body = body
		f.Said = cmp.Or(e.Get("message").Str, e.Get("error").Str, e.Get("detail").Str)
	} else if !strings.HasPrefix(strings.TrimSpace(body), "<") { // an HTML page adds nothing to its status
		f.Said = strings.TrimSpace(body)
	}

	codes := []string{e.Get("details.error_code").Str, e.Get("code").Str, e.Get("status").Str, e.Get("type").Str}
	if status == 0 {
		status = impliedStatus(int(e.Get("code").Int()), codes)
	}
	f.Failure = recovery.FromStatus(status)
	f.Code = cmp.Or(codes...)
	if slices.ContainsFunc(codes, spentQuota) || status == http.StatusTooManyRequests && dailyQuota(e) {
		f.Cause, f.Recoverable = recovery.CauseQuota, false
	}
	e.Get("details.#.retryDelay").ForEach(func(_, delay gjson.Result) bool {
		f.RetryAfter, _ = time.ParseDuration(delay.Str)
		return false
	})
	return f
}

func spentQuota(code string) bool {
	switch code {
	case "insufficient_quota", "credit_balance_exhausted", "billing_error", "usage_not_included", "usage_limit_reached",
		"organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded",
		"enforced_spend_limit_reached", "contract_spend_limit_reached":
		return true
	}
	return false
}

func dailyQuota(e gjson.Result) bool {
	return strings.Contains(e.Get("details.#.violations.#.quotaId").Raw, "PerDay")
}

// impliedStatus goes by a numeric code, else by the most specific name that is known.
func impliedStatus(number int, codes []string) int {
	const overloaded = 529
	if number >= http.StatusBadRequest && number < 600 {
		return number
	}
	for _, code := range codes {
		switch code {
		case "overloaded_error":
			return overloaded
		case "server_is_overloaded", "service_unavailable", "UNAVAILABLE":
			return http.StatusServiceUnavailable
		case "rate_limit_error", "rate_limit_exceeded", "slow_down", "RESOURCE_EXHAUSTED":
			return http.StatusTooManyRequests
		case "timeout_error", "DEADLINE_EXCEEDED":
			return http.StatusGatewayTimeout
		case "api_error", "server_error", "INTERNAL":
			return http.StatusInternalServerError
		case "authentication_error", "invalid_api_key", "UNAUTHENTICATED":
			return http.StatusUnauthorized
		case "billing_error":
			return http.StatusPaymentRequired
		case "permission_error", "PERMISSION_DENIED":
			return http.StatusForbidden
		case "not_found_error", "model_not_found", "NOT_FOUND":
			return http.StatusNotFound
		case "request_too_large":
			return http.StatusRequestEntityTooLarge
		case "invalid_request_error", "BadRequestError", "context_length_exceeded", "invalid_prompt", "content_filter",
			"content_policy_violation", "cyber_policy", "bio_policy", "misalignment_policy_violation",
			"INVALID_ARGUMENT", "FAILED_PRECONDITION":
			return http.StatusBadRequest
		}
		if spentQuota(code) {
			return http.StatusTooManyRequests
		}
	}
	// The request was accepted and then failed, which points at the server.
	return http.StatusInternalServerError
}

// OpenAIError words an error as OpenAI's APIs do, which most other clients can read too.
func OpenAIError(status int, message string) string {
	kind := "server_error"
	if status < http.StatusInternalServerError {
		kind = "invalid_request_error"
	}
	return `{"error":{"message":` + Quote(message) + `,"type":"` + kind + `","param":null,"code":null}}`
}
