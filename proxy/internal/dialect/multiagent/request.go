// Package multiagent is the dialect of Warp's MultiAgent API.
//
// The request is one protobuf message, and each event is another, in base64.
// Events carry actions that edit the client's list of tasks. To resume, the
// sidecar sends that list as the client now holds it: see mirror.
package multiagent

import (
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// Obstacles of this protocol. After either, the client is left to resume by itself.
const (
	mirrorInDoubt  = "mirror_in_doubt"
	mirrorTooLarge = "mirror_too_large"
)

const (
	agentPath    = "/multi-agent"
	passivePath  = "/passive-suggestions"
	outOfCredits = "OUT_OF_CREDITS"
)

// Dialect returns the protocol. It assumes no operation, since all of Warp's other traffic shares its base URL.
func Dialect() dialect.Dialect {
	return dialect.Dialect{
		Name:      "multiagent",
		Match:     match,
		ErrorBody: func(_ int, words string) string { return `{"error":` + dialect.Quote(words) + `}` },
		Open:      open,
	}
}

func match(req upstream.Request) string {
	for _, endpoint := range []string{agentPath, passivePath} {
		base, found := strings.CutSuffix(req.Path, endpoint)
		if found && (strings.HasSuffix(base, "/ai") || strings.HasSuffix(base, "/agent-mode-evals")) {
			return dialect.OpChat
		}
	}
	return ""
}

type call struct {
	dialect.Base
	encoding *base64.Encoding
	sends    int

	journal journal
	got     received
	sent    delivered
	// held is what the client held when this attempt began, if it is a resume.
	held *mirror
	// rootChanged is set once the server has answered a resume with another root task.
	rootChanged bool
}

// open steps over the tasks, which are nearly all of a request.
func open(req dialect.Request) dialect.Call {
	body := message(req.JSON())
	input := body.get(requestInput)
	return &call{encoding: base64.URLEncoding.Strict(), Base: dialect.Base{Req: req, About: dialect.Info{
		Model:        string(body.get(requestSettings, settingsModelConfig, modelConfigBase)),
		Conversation: string(body.get(requestMetadata, metadataConversation)),
		Stream:       true,
		FailInStream: true,
		Tools:        true, // the server's own list
		UserSpoke:    prompts(input),
		// One passive input goes to the agent's own path.
		Side: input.get(inputAutoCodeDiff) != nil || input.get(inputPassiveSuggestions) != nil || strings.HasSuffix(req.Path, passivePath),
	}}}
}

// prompts reports whether an input asks for new work. All kinds do but a resume and tools' results.
func prompts(input message) bool {
	for one := range input.get(inputUserInputs).all(userInputsList) {
		if one.get(userInputResult) != nil {
			return false
		}
	}
	return input != nil && input.get(inputResume) == nil && input.get(inputOldResult) == nil
}

func (c *call) Kept() int64 { return int64(cap(c.journal.events)) }

func (c *call) Begin(start dialect.Start) {
	c.sends++
	c.Start, c.got, c.held = start, received{}, nil
	c.journal.discardUndelivered()
	if start.Spliced {
		c.held, _ = c.mirror()
	}
	// The client commits at a cut, and the resume's tasks count on that.
	if c.sent.commitDue = c.sent.inTransaction; c.sent.commitDue {
		c.journal.record(commitEvent())
	}
}

func (c *call) Answer(string) *dialect.Fault {
	return new(dialect.Broken(recovery.CauseMalformed, "the upstream answered 200 without an event stream"))
}

func (c *call) Refusal(status int, header http.Header, body string) dialect.Fault {
	f := dialect.ParseError(status, body)
	if status == http.StatusTooManyRequests && header.Get("X-Warp-Error-Code") == outOfCredits {
		f.Cause, f.Recoverable, f.Code = recovery.CauseQuota, false, outOfCredits
		f.UpstreamMessage = gjson.Get(f.Body, "userDisplayMessage").Str
	}
	return f
}
