package dialect

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// Fault is a failure, with what the upstream said about it.
type Fault struct {
	// Failure.Message is in the sidecar's own words. Left empty, the relay words it.
	recovery.Failure
	// UpstreamMessage is the upstream's message. It may quote a prompt or a key, so it
	// goes to the agent as it is and to telemetry only scrubbed.
	UpstreamMessage string
	// Body is the upstream's error as JSON, if it gave one.
	Body string
	// Reason and Obstacle say why the request is given up. The loop sets them for Fail.
	Reason   recovery.Reason
	Obstacle string
}

// Words returns the message for the agent.
func (f Fault) Words() string { return cmp.Or(f.UpstreamMessage, "agent-sidecar: "+f.Message) }

// Broken returns the fault of a stream that breaks its protocol.
func Broken(cause recovery.Cause, message string) Fault {
	return Fault{Failure: recovery.Failure{Cause: cause, Recoverable: true, Message: message}}
}

// ErrorIn returns the fault in an event that is named as an error, or whose
// data has one of the shapes that servers and gateways give an error.
func ErrorIn(raw framing.Event) *Fault {
	doc := Doc(raw.Data)
	if raw.Name == "error" || IsError(doc.Get("error")) || doc.Get("type").Str == "error" || doc.Get("object").Str == "error" ||
		doc.Get("detail").Exists() || doc.Get("message").Type == gjson.String {
		return new(ParseError(0, raw.Data))
	}
	return nil
}

// IsError reports whether the value of an "error" member is one. Some servers send an empty one with every chunk.
func IsError(value gjson.Result) bool {
	return value.Str != "" || value.Type == gjson.True || value.IsObject() && len(value.Map()) > 0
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
	switch {
	case root.IsObject():
		f.Body = body
		f.UpstreamMessage = cmp.Or(e.Get("message").String(), e.Get("Message").Str, e.Get("error").Str, e.Get("detail").String(), e.Get("msg").Str, e.Raw)
	case !strings.HasPrefix(strings.TrimSpace(body), "<"): // an HTML page adds nothing to its status
		f.UpstreamMessage = cmp.Or(root.Str, strings.TrimSpace(body))
	}

	codes := []string{e.Get("details.error_code").Str, e.Get("code").Str, e.Get("status").Str, e.Get("type").Str, e.Get("error_type").Str}
	if status == 0 {
		status = cmp.Or(statedStatus(e), statedStatus(root), impliedStatus(codes, f.UpstreamMessage))
	}
	f.Failure = recovery.FromStatus(status)
	f.Code = cmp.Or(codes...)
	switch {
	case slices.ContainsFunc(codes, spentQuota), status == http.StatusTooManyRequests && dailyQuota(e),
		status == http.StatusBadRequest && saysAny(f.UpstreamMessage, "credit balance is too low", "api usage limits"): // Anthropic's
		f.Cause, f.Recoverable = recovery.CauseQuota, false
	case status == http.StatusUnauthorized,
		status == http.StatusForbidden && f.Body != "" && !saysAny(f.UpstreamMessage, "flagged", "moderation"),                     // as OpenRouter refuses a prompt
		status == http.StatusBadRequest && saysAny(f.UpstreamMessage, "api key not valid", "api key expired", "incorrect api key"): // Google's and xAI's
		f.Cause = recovery.CauseKeyRefused
	case slices.Contains(codes, "conversation_locked"): // by a request that is still ending, perhaps our own
		f.Recoverable = true
	}
	f.RetryAfter, _ = time.ParseDuration(e.Get("details.#(retryDelay).retryDelay").Str)
	return f
}

func spentQuota(code string) bool {
	switch code {
	case "insufficient_quota", "credit_balance_exhausted", "billing_error", "usage_not_included", "usage_limit_reached",
		"organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded",
		"enforced_spend_limit_reached", "contract_spend_limit_reached", "exceeded_current_quota_error",
		"billing_hard_limit_reached", "billing_not_active", "insufficient_balance", "budget_exceeded":
		return true
	}
	return false
}

func saysAny(message string, phrases ...string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// statedStatus returns the HTTP status that an error names, as a number or a string, or 0.
func statedStatus(e gjson.Result) int {
	for _, name := range []string{"code", "status_code", "status", "statusCode", "http_status_code", "http_code"} {
		if status := e.Get(name).Int(); status >= http.StatusBadRequest && status < 600 {
			return int(status)
		}
	}
	return 0
}

func dailyQuota(e gjson.Result) bool {
	return strings.Contains(e.Get("details.#.violations.#.quotaId").Raw, "PerDay")
}

// impliedStatus goes by the most specific name that is known, and else by the message.
func impliedStatus(codes []string, message string) int {
	const overloaded = 529
	for _, code := range codes {
		switch code {
		case "overloaded_error":
			return overloaded
		case "server_is_overloaded", "service_unavailable", "engine_overloaded_error", "unavailable_error", "UNAVAILABLE":
			return http.StatusServiceUnavailable
		case "rate_limit_error", "rate_limit_exceeded", "rate_limit_reached_error", "too_many_requests", "slow_down", "RESOURCE_EXHAUSTED":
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
			"exceed_context_size_error", "invalid_request", "bad_request", "validation", "validation_error", "data_inspection_failed",
			"INVALID_ARGUMENT", "FAILED_PRECONDITION":
			return http.StatusBadRequest
		}
		if spentQuota(code) {
			return http.StatusTooManyRequests
		}
	}
	if saysAny(message, "context length", "context window", "context size", "prompt is too long") {
		return http.StatusBadRequest
	}
	// The request was accepted and then failed, which points at the server.
	return http.StatusInternalServerError
}

// Nested returns the upstream's error as the value of an "error" member, whatever shape it came in.
// If it gave none as JSON, that is what fallback makes of the words.
func (f Fault) Nested(fallback func(status int, message string) string) Doc {
	body := Doc(OneLine(f.Body))
	if body.Get("error").IsObject() {
		return body
	}
	own := Doc(fallback(f.Status, f.Words()))
	for _, name := range []string{"type", "code"} {
		if value := body.Get(name); value.Exists() && value.Str != "error" && own.Get("error."+name).Type != gjson.Number {
			own = own.SetRaw("error."+name, value.Raw)
		}
	}
	return own
}

// OpenAIError words an error as OpenAI's APIs do, which most other clients can read too.
func OpenAIError(status int, message string) string {
	kind := "server_error"
	if status < http.StatusInternalServerError {
		kind = "invalid_request_error"
	}
	return `{"error":{"message":` + Quote(message) + `,"type":"` + kind + `","param":null,"code":null}}`
}
