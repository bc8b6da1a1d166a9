package dialect

import (
	"cmp"
	"net/http"

	"github.com/tidwall/gjson"
)

// Base is what every Call has, with the usual answer to the questions that few protocols care about.
type Base struct {
	Req   Request
	About Info
	// History and Tools are those members of the request.
	History, Tools gjson.Result
	Start          Start // of the current attempt
	// Acted means that a server-side tool with side effects was seen to start.
	Acted bool
}

// ReadRequest reads what the protocols' requests have in common, in one pass over
// the body. History names the member with the messages, and own is given every member.
func (b *Base) ReadRequest(history string, own func(name string, value gjson.Result)) {
	about := &b.About
	for key, value := range gjson.Parse(b.Req.JSON()).ForEach {
		switch own(key.Str, value); key.Str {
		case history:
			b.History = value
		case "model":
			about.Model = value.Str
		case "stream":
			about.Stream = value.Bool()
		case "tools":
			b.Tools, about.Tools = value, about.Tools || value.Get("0").Exists()
		case "service_tier", "serviceTier":
			about.Terms.NoteTier(cmp.Or(value.Str, value.Get("type").Str))
		}
	}
	about.Model = cmp.Or(about.Model, PathSegment(b.Req.Path, "/deployments/")) // Azure
	about.History, about.Opener = b.History.Raw, opener(b.History)
	for _, message := range since(b.History, fromModel) {
		o := membersOf(message)
		about.Results = append(about.Results, o.results()...)
		about.UserSpoke = about.UserSpoke || o["role"].Str == "user" || o["role"].Str == "" && !o["type"].Exists() // a lone prompt needs no role
	}
}

// Info returns About.
func (b *Base) Info() Info { return b.About }

// Begin notes the start.
func (b *Base) Begin(start Start) { b.Start = start }

// Opened ignores the headers.
func (*Base) Opened(http.Header) {}

// Complete is false: only an event ends an answer.
func (*Base) Complete() bool { return false }

// Answer finds no error.
func (*Base) Answer(string) *Fault { return nil }

// Summary knows nothing.
func (*Base) Summary() Summary { return Summary{} }

// Trailer appends nothing.
func (*Base) Trailer(out []byte) []byte { return out }

// KeepAlive appends an SSE comment.
func (*Base) KeepAlive(out []byte) []byte { return append(out, ": keep-alive\n\n"...) }

// Fail has no event to send, and an aborted connection is the one sign that every client notices.
func (*Base) Fail(out []byte, _ Fault) ([]byte, bool) { return out, false }

// Refusal reads the error forms that the providers have in common.
func (*Base) Refusal(status int, _ http.Header, body string) Fault { return ParseError(status, body) }

// Kept is 0.
func (*Base) Kept() int64 { return 0 }

// Repeat allows it always.
func (*Base) Repeat() (Repeat, string) { return Always, "" }

// RepeatUnless is Repeat for a request that may declare a server-side tool with side effects.
func (b *Base) RepeatUnless(declared bool) (Repeat, string) {
	switch {
	case b.Acted:
		return IfUnsent, ServerTool
	case declared:
		return IfRefused, ServerTool
	}
	return Always, ""
}

// Reconnect finds no cursor.
func (*Base) Reconnect() (Resumption, bool) { return Resumption{}, false }
