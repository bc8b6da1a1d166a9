package sigv4

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"agent-sidecar/proxy/internal/upstream"
)

// Scope is the region and the service that a signature is good for.
type Scope struct{ Region, Service string }

// Bedrock is the service of all Bedrock's endpoints but bedrock-mantle.
const Bedrock = "bedrock"

const (
	mantle = "bedrock-mantle"
	region = `([a-z]{2,4}(?:-[a-z]{1,12}){1,2}-\d\d?)`
	// profiles is where Claude Code looks for its models.
	profiles = "/inference-profiles"
)

var (
	regionName = regexp.MustCompile(`^` + region + `$`)
	credential = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=[^/]+/\d{8}/` + region + `/(bedrock|bedrock-mantle)/`)
	endpoint   = regexp.MustCompile(`(?:^|\.)(?:(bedrock-mantle)|bedrock(?:-runtime)?)(?:-fips)?\.` + region + `\.(?:(?:vpce\.)?amazonaws\.(?:com|eu)|api\.aws)(?::\d+)?$`)

	modelCall = regexp.MustCompile(`^POST /model/.+/(invoke|invoke-with-response-stream|converse|converse-stream|count-tokens)$` +
		`|^POST /guardrail/.+/version/\w+/apply$` +
		`|^POST (/anthropic|/openai)?(/v1)?/(messages|messages/count_tokens|chat/completions|responses)$` +
		`|^GET (/anthropic|/openai)?(/v1)?/(models|responses/[\w-]+)$` + // the second resumes a background response
		`|^GET ` + profiles + `(/.+)?$`)
)

// IsRegion reports whether a name has the form of an AWS region's.
func IsRegion(name string) bool { return regionName.MatchString(name) }

// OfRequest returns the scope of a request that was signed for Bedrock, or else the zero Scope.
func OfRequest(h http.Header) Scope {
	if m := credential.FindStringSubmatch(h.Get("Authorization")); m != nil {
		return Scope{Region: m[1], Service: m[2]}
	}
	return Scope{}
}

// OfHost returns the scope of one of Bedrock's own hosts, or else the zero Scope.
func OfHost(host string) Scope {
	m := endpoint.FindStringSubmatch(strings.ToLower(host))
	switch {
	case m == nil:
		return Scope{}
	case m[1] != "":
		return Scope{Region: m[2], Service: mantle}
	}
	return Scope{Region: m[2], Service: Bedrock}
}

// Host returns the public host to which a client with no endpoint of its own would send a request for this path.
func (s Scope) Host(path string) string {
	domain := ".amazonaws.com"
	if strings.HasPrefix(s.Region, "eusc-") {
		domain = ".amazonaws.eu"
	}
	switch {
	case s.Service == mantle:
		return mantle + "." + s.Region + ".api.aws"
	case strings.HasPrefix(path, profiles):
		return "bedrock." + s.Region + domain
	}
	return "bedrock-runtime." + s.Region + domain
}

// IsModelCall reports whether a model's client needs a request. The path is the one under the upstream's URL.
func IsModelCall(req upstream.Request, path string) bool {
	// AWS's services may take the operation from these, whatever the path.
	query, err := url.ParseQuery(strings.ToLower(req.Query))
	if err != nil || query.Has("action") || query.Has("operation") || req.Header.Get("X-Amz-Target") != "" {
		return false
	}
	return modelCall.MatchString(req.Method + " " + path)
}
