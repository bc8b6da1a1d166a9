package proxy

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"agent-sidecar/proxy/internal/sigv4"
	"agent-sidecar/recovery"
)

// Protocol names a wire protocol that the proxy understands.
type Protocol string

// The protocols.
const (
	ProtocolAnthropic  Protocol = "anthropic"  // Anthropic Messages
	ProtocolChat       Protocol = "chat"       // OpenAI Chat Completions
	ProtocolResponses  Protocol = "responses"  // OpenAI Responses
	ProtocolGemini     Protocol = "gemini"     // Gemini generateContent
	ProtocolMultiAgent Protocol = "multiagent" // Warp MultiAgent
	ProtocolSSE        Protocol = "sse"        // plain server-sent events, MCP included
	ProtocolHTTP       Protocol = "http"       // anything else, passed through
)

// Prefill says how a route's server continues an answer that it is given the start of.
type Prefill string

// The prefill profiles.
const (
	PrefillAuto     Prefill = ""         // only the older Anthropic models that are known to take it
	PrefillNever    Prefill = "never"    // always use a continuation message
	PrefillAlways   Prefill = "always"   // a final assistant message, with no extra field
	PrefillVLLM     Prefill = "vllm"     // continue_final_message
	PrefillLlamaCpp Prefill = "llamacpp" // a final assistant message, which some builds echo
	PrefillDeepSeek Prefill = "deepseek" // prefix: true, under /beta
	PrefillMistral  Prefill = "mistral"  // prefix: true, always echoed
)

// Upstream is one server that a route sends to.
type Upstream struct {
	// URL starts with https://, http:// or h2c://. Its path comes before the request's.
	URL string
	// Key, or the contents of KeyFile, replaces the agent's credentials. The
	// file is read for each request, so it can be rotated.
	Key, KeyFile string
	// KeyHeader carries the key. By default it is the header that the agent
	// used for its own, or else the protocol's usual one.
	KeyHeader string
	// ForwardCredentials lets a fallback on another host have the agent's own credentials.
	ForwardCredentials bool
	// CAFile holds PEM certificates to trust beside the system's.
	CAFile string
	// AWSSign has model calls signed for Amazon Bedrock with this process's AWS credentials, in place
	// of the agent's own. AWSRegion is needed unless the URL's host tells it. AWSProfile is optional.
	AWSSign               bool
	AWSRegion, AWSProfile string
}

// AWSCredentials are keys or a profile. The zero value stands for AWS's default chain.
type AWSCredentials = sigv4.Source

// Route sends the requests under one path prefix to an upstream.
type Route struct {
	Name string
	// Prefix is removed from the path. "/" takes what no longer prefix does.
	Prefix   string
	Upstream Upstream
	// Fallbacks are tried in turn by recoveries, on the same budget.
	Fallbacks []Upstream
	// Protocol, if set, is assumed for every POST, whatever its path.
	Protocol Protocol
	Prefill  Prefill
	// NoContinuation rules out prefill and continuation messages, which are billed again.
	NoContinuation bool
	// RepeatServerTools allows another send after a server-side tool with side effects may have run.
	RepeatServerTools bool
	// KeyForAnyRequest lends the upstreams' own keys beyond model calls and the list of models.
	KeyForAnyRequest bool
	// TrustDone takes [DONE] for the end of a Chat Completions stream that has neither a finish reason nor usage.
	TrustDone bool
	// AWSResign, if set, signs again the model calls that came signed for Bedrock with these
	// credentials, since a signature does not survive a proxy. Those of another identity are refused.
	AWSResign *AWSCredentials
	// AWSFollow is for an Upstream that is one of Bedrock's public hosts. A request goes to
	// the one that its client would have chosen, in the region that it came signed for.
	AWSFollow bool
	// Header is set on every request to the Upstream.
	Header http.Header
	// Egress, if set, chooses the proxy for a URL in place of HTTPS_PROXY and its like.
	Egress func(*url.URL) (*url.URL, error)
}

// Options configures a [Proxy]. In a literal, what is left at zero gets its default;
// to allow no recovery at all, set RecoveryTimeout too, or start from [DefaultOptions].
type Options struct {
	Routes []Route

	MaxRecoveryAttempts int
	RecoveryTimeout     time.Duration // the longest wait before one recovery
	StallTimeout        time.Duration // for a stream that has begun and then sends no byte
	// ResponseTimeout applies to headers, to a whole non-streaming answer, and to heartbeats
	// without content. At 0 it is the time-out that the client states, or else an hour.
	ResponseTimeout time.Duration
	Hold            time.Duration // how long text is held too
	KeepAlive       time.Duration // how long the agent may hear nothing once it has its 200
	// LiveReasoning delivers reasoning as it comes. A cut inside it can then not be recovered.
	LiveReasoning bool
	// LogUpstreamErrors puts all of an upstream's message in the records. It may quote prompts and answers.
	LogUpstreamErrors bool
	// AskUsage asks Chat servers for a stream's usage where the agent does not, and keeps that chunk from the agent.
	AskUsage bool
	// RefuseUncounted refuses the model calls whose usage the Observer would not see, such as those over WebSocket.
	RefuseUncounted bool

	MaxRequestBytes int64
	MaxEventBytes   int64
	// MaxHoldBytes bounds what one request holds back, and a non-streaming answer.
	MaxHoldBytes int64
	// MaxBufferedBytes bounds the bytes that all requests keep in memory together.
	MaxBufferedBytes int64

	// DrillShare is the share of recoverable streams, from 0 to 1, that are cut on purpose.
	DrillShare float64

	Observer Observer     // optional
	Gate     Gate         // optional
	Joins    *Joins       // optional
	Control  http.Handler // optional; serves /_sidecar/, with the path intact
	// Tap, if set, is given each decoded answer, and returns what is read in its place.
	Tap func(answer io.Reader) io.Reader
	// Dial, if set, makes the connections to upstreams.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	complete bool // they came from DefaultOptions, so a zero was put there on purpose
}

func (o Options) withDefaults() Options {
	if o.Joins == nil {
		o.Joins = new(Joins)
	}
	if o.complete {
		return o
	}
	d := DefaultOptions()
	if o.Routes == nil {
		o.Routes = d.Routes
	}
	if o.RecoveryTimeout == 0 {
		o.MaxRecoveryAttempts, o.RecoveryTimeout = cmp.Or(o.MaxRecoveryAttempts, d.MaxRecoveryAttempts), d.RecoveryTimeout
	}
	o.StallTimeout, o.KeepAlive = cmp.Or(o.StallTimeout, d.StallTimeout), cmp.Or(o.KeepAlive, d.KeepAlive)
	o.MaxRequestBytes, o.MaxEventBytes = cmp.Or(o.MaxRequestBytes, d.MaxRequestBytes), cmp.Or(o.MaxEventBytes, d.MaxEventBytes)
	o.MaxHoldBytes, o.MaxBufferedBytes = cmp.Or(o.MaxHoldBytes, d.MaxHoldBytes), cmp.Or(o.MaxBufferedBytes, d.MaxBufferedBytes)
	return o
}

// begin opens a request's record with the Observer, if there is one.
func (o *Options) begin(req Request) Recorder {
	if o.Observer == nil {
		return unobserved{}
	}
	return o.Observer.Begin(req)
}

// DefaultOptions returns the documented defaults, with a route to each provider.
func DefaultOptions() Options {
	route := func(name, url string) Route {
		return Route{Name: name, Prefix: "/" + name, Upstream: Upstream{URL: url}}
	}
	return Options{
		Routes: []Route{
			route("anthropic", "https://api.anthropic.com"),
			route("openai", "https://api.openai.com"),
			route("gemini", "https://generativelanguage.googleapis.com"),
			route("warp", "https://app.warp.dev"),
		},
		MaxRecoveryAttempts: recovery.DefaultAttempts,
		RecoveryTimeout:     recovery.DefaultTimeout,
		StallTimeout:        defaultStall,
		KeepAlive:           30 * time.Second,
		MaxRequestBytes:     64 << 20,
		MaxEventBytes:       32 << 20,
		MaxHoldBytes:        64 << 20,
		MaxBufferedBytes:    512 << 20,
		complete:            true,
	}
}

// OptionError says which option cannot be used.
type OptionError struct {
	// Key is the option's path in snake_case, such as "recovery_timeout" or "routes.1.fallbacks.0.url".
	Key string
	Err error
}

func (e *OptionError) Error() string { return e.Key + ": " + e.Err.Error() }

func (e *OptionError) Unwrap() error { return e.Err }
