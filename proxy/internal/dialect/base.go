package dialect

import "net/http"

// Base is what every Call has, with the usual answer to the questions that few protocols care about.
type Base struct {
	Req   Request
	About Info
	Start Start // of the current attempt
	// Acted means that a server-side tool with side effects was seen to start.
	Acted bool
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
