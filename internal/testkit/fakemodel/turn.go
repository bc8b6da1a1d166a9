package fakemodel

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// Fault is a way for an answer to go wrong.
type Fault int

// The faults.
const (
	// Reset aborts the response: RST_STREAM on HTTP/2, a closed connection on HTTP/1.1.
	Reset Fault = iota + 1
	// EOF ends the response cleanly, but too soon.
	EOF
	// Stall leaves the response open and silent.
	Stall
	// Pings leaves the response open, with a heartbeat every ten seconds.
	Pings
	// Overload sends the protocol's in-stream overload error.
	Overload
)

type stepKind int

const (
	text stepKind = iota
	thinking
	toolCall
	pause
	ping
	verbatim
)

// step is one thing that the model does.
type step struct {
	kind    stepKind
	content string // text, thoughts, a call's arguments, or verbatim bytes
	name    string // of a tool
	wait    time.Duration
}

// Turn is what the model does with one request. Its methods return a changed copy.
type Turn struct {
	steps     []step
	fault     Fault
	cut       bool // the fault comes after cutAt bytes, not after the last step
	cutAt     int
	cutAfter  string
	status    int
	body      string
	header    http.Header
	delay     time.Duration
	pace      time.Duration
	maxTokens bool
	resuming  bool
	whole     bool
	rewrite   func(string) string
}

// Say begins a turn with text.
func Say(s string) Turn { return Turn{}.Say(s) }

// Think begins a turn with reasoning.
func Think(s string) Turn { return Turn{}.Think(s) }

// Call begins a turn with a tool call.
func Call(name, arguments string) Turn { return Turn{}.Call(name, arguments) }

// Raw is a turn of just these bytes, with none of the protocol's own events.
func Raw(stream string) Turn { return Turn{status: http.StatusOK, body: stream} }

// Refuse is a turn that answers with a status, and the protocol's error for it.
func Refuse(status int) Turn { return Turn{status: status} }

// Fail is a turn that opens its stream and then goes wrong.
func Fail(f Fault) Turn { return Turn{fault: f} }

// Drop is a turn that aborts before any headers.
func Drop() Turn { return Turn{status: -1} }

func (t Turn) with(s step) Turn {
	t.steps = append(slices.Clip(t.steps), s)
	return t
}

// Say adds text, a word an event. It joins the last block if that is text.
func (t Turn) Say(s string) Turn { return t.with(step{kind: text, content: s}) }

// Think adds reasoning.
func (t Turn) Think(s string) Turn { return t.with(step{kind: thinking, content: s}) }

// Call adds a tool call.
func (t Turn) Call(name, arguments string) Turn {
	return t.with(step{kind: toolCall, name: name, content: arguments})
}

// Pause adds a silence.
func (t Turn) Pause(d time.Duration) Turn { return t.with(step{kind: pause, wait: d}) }

// Ping adds a heartbeat.
func (t Turn) Ping() Turn { return t.with(step{kind: ping}) }

// Emit adds bytes as they are.
func (t Turn) Emit(raw string) Turn { return t.with(step{kind: verbatim, content: raw}) }

// Then makes the turn go wrong after its last step, with that block still open.
func (t Turn) Then(f Fault) Turn {
	t.fault = f
	return t
}

// CutAt makes the turn go wrong after so many bytes of its body.
func (t Turn) CutAt(offset int, f Fault) Turn {
	t.fault, t.cut, t.cutAt = f, true, offset
	return t
}

// CutAfter makes the turn go wrong after the first event that holds the marker.
func (t Turn) CutAfter(marker string, f Fault) Turn {
	t.fault, t.cut, t.cutAt, t.cutAfter = f, true, -1, marker
	return t
}

// Body replaces a refusal's body.
func (t Turn) Body(body string) Turn {
	t.body = body
	return t
}

// Header adds a response header.
func (t Turn) Header(name, value string) Turn {
	if t.header = t.header.Clone(); t.header == nil {
		t.header = http.Header{}
	}
	t.header.Set(name, value)
	return t
}

// After delays the headers.
func (t Turn) After(d time.Duration) Turn {
	t.delay = d
	return t
}

// Paced puts a pause before every piece of content.
func (t Turn) Paced(d time.Duration) Turn {
	t.pace = d
	return t
}

// MaxTokens ends the turn at the output limit.
func (t Turn) MaxTokens() Turn {
	t.maxTokens = true
	return t
}

// Resuming makes the model obey a prefill or a continuation message: it leaves
// out the text that it is told it has said, and repeats the words that it is asked to.
// If it has no words to add, and the message explains the marker, it ends with that.
func (t Turn) Resuming() Turn {
	t.resuming = true
	return t
}

// Whole answers with one JSON value, even if the request asks for a stream.
func (t Turn) Whole() Turn {
	t.whole = true
	return t
}

// Rewrite passes each event, or a whole body, through edit, after any earlier Rewrite.
func (t Turn) Rewrite(edit func(string) string) Turn {
	earlier := t.rewrite
	if t.rewrite = edit; earlier != nil {
		t.rewrite = func(raw string) string { return edit(earlier(raw)) }
	}
	return t
}

// rest returns the steps of a turn that has already said something.
func (t Turn) rest(req Request) []step {
	said, repeat := req.Said()
	skip, repeated := len(said), false
	var steps []step
	var added string
	for _, s := range t.steps {
		if s.kind == text && !repeated {
			n := min(skip, len(s.content))
			if skip -= n; skip > 0 {
				continue
			}
			s.content, repeated = repeat+s.content[n:], true
		}
		if s.kind == text {
			added += s.content
		}
		if s.kind != text || s.content != "" {
			steps = append(steps, s)
		}
	}
	if marker := req.Marker(strings.TrimPrefix(added, repeat)); marker != "" {
		end := len(steps)
		for end > 0 && steps[end-1].kind != text {
			end--
		}
		steps = slices.Insert(steps, end, step{kind: text, content: marker})
	}
	return steps
}

// pieces splits content as a model's tokens might: each piece but the first begins with its space.
func (s step) pieces() []string {
	var pieces []string
	for rest := s.content; rest != ""; {
		n := len(rest)
		if i := strings.IndexAny(rest[1:], " ,"); i >= 0 {
			n = i + 1
		}
		pieces, rest = append(pieces, rest[:n]), rest[n:]
	}
	return pieces
}
