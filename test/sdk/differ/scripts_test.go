package differ_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/test/sdk/clients"
)

// script is what an upstream does with each send of one request, and how the client is set up.
type script struct {
	name  string
	turns []turn // the last is played for ever
	// outage, if set, repeats the first turn for so long, however often it is asked.
	outage time.Duration
	answer answer
	clients.Settings
	// slow scripts take minutes, so by default only the fake clock plays them.
	slow bool
}

func (s script) String() string {
	names := make([]string, len(s.turns))
	for i, t := range s.turns {
		names[i] = t.name
	}
	if s.outage > 0 {
		names[0] += fmt.Sprint(" for ", s.outage)
	}
	return fmt.Sprintf("[%s] %+v", strings.Join(names, " | "), s.Settings)
}

// turn is a turn of the model, with a name for reports.
type turn struct {
	name string
	fm.Turn
	// unreadable marks an answer that an SDK may take for an empty one, with or without the sidecar.
	unreadable bool
	// unfinished marks a whole answer that has no finish reason.
	unfinished bool
}

func (t turn) with(name string, changed fm.Turn) turn {
	t.name, t.Turn = t.name+", "+name, changed
	return t
}

func (t turn) after(d time.Duration) turn {
	if d == 0 {
		return t
	}
	return t.with(fmt.Sprint("headers after ", d), t.After(d))
}

func (t turn) header(name, value string) turn {
	return t.with(name+": "+value, t.Header(name, value))
}

func (t turn) replacing(name string, oldNew ...string) turn {
	return t.with(name, t.Rewrite(strings.NewReplacer(oldNew...).Replace))
}

// answer is what the model has to say.
type answer struct {
	reasoning, text string
	calls           []string // the arguments of calls to "write"
}

const (
	reasoning = "Look at the rounding first."
	prose     = "Totals round twice, so the cents drift by one. Round once, at the café's till, and the invoice adds up."
	firstCall = `{"path":"a.go","text":"round once"}`
	otherCall = `{"path":"b.go","text":"é"}`
)

var (
	justText   = answer{text: prose}
	thoughtful = answer{reasoning: reasoning, text: prose}
	working    = answer{reasoning: reasoning, text: prose, calls: []string{firstCall}}
	twoCalls   = answer{calls: []string{firstCall, otherCall}}
)

// timing is where an answer takes its time.
type timing struct {
	Pings    time.Duration // before any content
	Thinking time.Duration // a piece each second
	Between  time.Duration // silence before the text and before each call
	Pace     time.Duration // before each piece
}

// thoughts returns the pieces of the reasoning that the answer has at this timing.
func (a answer) thoughts(when timing) []string {
	pieces := slices.Repeat([]string{"Hm. "}, int(when.Thinking/time.Second))
	if a.reasoning != "" {
		pieces = append(pieces, a.reasoning)
	}
	return pieces
}

// play returns a healthy turn, which obeys a continuation.
func (a answer) play(when timing) turn {
	t := fm.Turn{}.Paced(when.Pace).Resuming()
	for left := when.Pings; left > 0; left -= 5 * time.Second {
		t = t.Ping().Pause(min(left, 5*time.Second))
	}
	for _, piece := range a.thoughts(when) {
		if t = t.Think(piece); when.Thinking > 0 {
			t = t.Pause(time.Second)
		}
	}
	if a.text != "" {
		t = t.Pause(when.Between).Say(a.text)
	}
	for _, arguments := range a.calls {
		t = t.Pause(when.Between).Call("write", arguments)
	}
	if when == (timing{}) {
		return turn{name: "answer", Turn: t}
	}
	return turn{name: fmt.Sprintf("answer %+v", when), Turn: t}
}

// serverWords is the message of every error that the upstream sends.
const serverWords = "as the upstream put it"

var errorMessage = regexp.MustCompile(`"message":"[^"]*"`)

func inServerWords(raw string) string {
	return errorMessage.ReplaceAllString(raw, `"message":"`+serverWords+`"`)
}

func refuse(status int) turn {
	id := fmt.Sprint("req_refused_", status)
	t := fm.Refuse(status).Header("Request-Id", id).Header("X-Request-Id", id).Header("X-Amzn-Requestid", id).Rewrite(inServerWords)
	return turn{name: fmt.Sprint(status), Turn: t}
}

func spentQuota() turn {
	return refuse(429).replacing("spent quota", "rate_limit_exceeded", "insufficient_quota", "rate_limit_error", "exceeded_current_quota_error")
}

func gatewayPage() turn {
	t := refuse(502)
	return t.with("HTML", t.Header("Content-Type", "text/html").Body("<html><body>"+serverWords+"</body></html>"))
}

func drop() turn { return turn{name: "no response", Turn: fm.Drop()} }

var faultNames = map[fm.Fault]string{fm.Reset: "reset", fm.EOF: "clean cut", fm.Stall: "stall", fm.Overload: "overload"}

func (t turn) cutAt(offset int, f fm.Fault) turn {
	return t.with(fmt.Sprint(faultNames[f], " at byte ", offset), t.CutAt(offset, f))
}

func (t turn) cutAfter(marker string, f fm.Fault) turn {
	return t.with(fmt.Sprintf("%s after %q", faultNames[f], marker), t.CutAfter(marker, f).Rewrite(inServerWords))
}

// final turns an overload in the stream into an error that no retry can mend.
func (t turn) final() turn {
	return t.replacing("made final", "overloaded_error", "invalid_request_error", "server_error", "invalid_request_error",
		"server_is_overloaded", "context_length_exceeded", `"code":503`, `"code":400`, "UNAVAILABLE", "INVALID_ARGUMENT",
		"serviceUnavailableException", "validationException")
}

// The oddities of compatible servers. One that a protocol has no room for leaves its stream as it is.

func finishOnEveryChunk(t turn) turn {
	return t.replacing("finish reason on every chunk", `"finish_reason":null`, `"finish_reason":"stop"`, `"role":"model"},"index"`, `"role":"model"},"finishReason":"STOP","index"`)
}

func finishAfterEachCall(t turn) turn {
	return t.replacing("finish reason after each call", `\"}"}}]},"finish_reason":null`, `\"}"}}]},"finish_reason":"tool_calls"`,
		`"c2lnbmVk"}],"role":"model"}`, `"c2lnbmVk"}],"role":"model"},"finishReason":"STOP"`)
}

func noFinishReason(t turn) turn {
	t.unfinished = true
	return t.replacing("no finish reason", `{},"finish_reason":"stop"`, `{},"finish_reason":null`, `{},"finish_reason":"tool_calls"`, `{},"finish_reason":null`)
}

func noTrailer(t turn) turn {
	return t.replacing("no [DONE]", "data: [DONE]\n\n", "")
}

func atTheLimit(t turn) turn { return t.with("at the output limit", t.MaxTokens()) }

func errorAfterFinish(t turn) turn {
	return atTheLimit(t).replacing("then an error", `"choices":[],"usage"`, `"error":{"message":"`+serverWords+`","code":400},"choices":[],"usage"`)
}

func asJSON(t turn) turn {
	t.unreadable = true
	return t.with("as one JSON value", t.Whole())
}

var oddities = []func(turn) turn{finishOnEveryChunk, finishAfterEachCall, noFinishReason, noTrailer, atTheLimit, errorAfterFinish, asJSON}

// namedScripts are the faults that have been met in practice.
func namedScripts() []script {
	const second, hour = time.Second, 3600
	type settings = clients.Settings
	usual, impatient := settings{Retries: 2}, settings{Retries: 2, Timeout: 20}
	quick := working.play(timing{})
	limited := refuse(429).header("Retry-After", "11")
	of := func(name string, a answer, client settings, turns ...turn) script {
		return script{name: name, answer: a, Settings: client, turns: turns}
	}
	slow := func(s script) script {
		s.slow = true
		return s
	}
	return []script{
		of("healthy", working, usual, quick),
		of("healthy, not streamed", working, settings{Unary: true}, quick),
		of("four rate limits and five retries", working, settings{Retries: 5}, limited, limited, limited, limited, quick),
		of("five overloads and five retries", working, settings{Retries: 5}, append(slices.Repeat([]turn{refuse(503)}, 5), quick)...),
		of("a rate limit that outlasts the time-out", working, impatient, limited),
		of("a rate limit, then an answer that just fits the time-out", thoughtful, impatient, limited, thoughtful.play(timing{Thinking: 12 * second})),
		of("a spent quota", working, usual, spentQuota()),
		of("a gateway's page", working, usual, gatewayPage()),
		of("no response", working, usual, drop()),
		of("a slow 400", working, usual, refuse(400).after(32*second)),
		of("slow headers", working, usual, quick.after(35*second)),
		of("thinking outlasts the time-out", working, settings{Timeout: 20}, working.play(timing{Thinking: 25 * second})),
		of("pings outlast the time-out", justText, settings{Timeout: 20}, justText.play(timing{Pings: 25 * second})),
		of("every stream is cut in thinking", working, usual, quick.cutAfter("Look", fm.Reset)),
		of("every stream ends in text", working, usual, quick.cutAfter(" twice", fm.EOF)),
		of("an overload in every stream", working, usual, quick.cutAfter("Look", fm.Overload)),
		of("a final error in text", working, usual, quick.cutAfter(" twice", fm.Overload).final()),
		of("a finish reason on every chunk", justText, usual, finishOnEveryChunk(justText.play(timing{Pace: 250 * time.Millisecond}))),
		of("a finish reason after each call", twoCalls, usual, finishAfterEachCall(twoCalls.play(timing{Between: 4 * second}))),
		of("an error after the finish reason", justText, usual, errorAfterFinish(justText.play(timing{}))),
		of("no finish reason", justText, usual, noFinishReason(justText.play(timing{}))),
		of("a late JSON answer to a stream request", justText, usual, asJSON(justText.play(timing{})).after(32*second)),
		of("JSON answers to a continuation", working, usual, quick.cutAfter(" twice", fm.Overload), asJSON(quick)),
		of("a slow call, not streamed", working, settings{Unary: true}, quick.after(35*second)),
		slow(of("eleven minutes of pings", justText, settings{Timeout: hour}, justText.play(timing{Pings: 11 * time.Minute}))),
		slow(of("eleven minutes of thinking", working, settings{Timeout: hour}, working.play(timing{Thinking: 11 * time.Minute}))),
		slow(of("eleven minutes, not streamed", working, settings{Timeout: hour, Unary: true}, quick.after(11*time.Minute))),
		slow(of("a Retry-After of minutes", working, usual, refuse(429).header("Retry-After", "200"), quick)),
	}
}
