package gemini

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
)

const (
	partsPath  = "candidates.0.content.parts"
	reasonPath = "candidates.0.finishReason"
	tokenPath  = "candidates.0.continuationToken"
	// noParts is how the API itself says nothing. At an empty list, the Go SDK leaves the whole turn out of a chat's history.
	noParts = `[{"text":""}]`
)

// delivered is what the agent has been given.
type delivered struct {
	// The identity of the first event, as raw JSON.
	id, model, created string
	// token, as raw JSON, is set while the last output that the agent has is a checkpoint.
	token     string
	media     bool
	length    int // of all the text
	work      []toolWork
	workBytes int64
	trimmed   int // bytes of this attempt's text that the seam took
}

// toolWork is a delivered part that holds a call or a result of the server's own tools.
type toolWork struct {
	offset int // how much text came before it
	part   string
}

func isToolWork(part gjson.Result) bool {
	return part.Get("[executableCode,codeExecutionResult,toolCall,toolResponse]").Raw != "[]"
}

func (d *delivered) keepWork(chunk dialect.Doc) {
	offset := d.length
	for _, part := range chunk.Get(partsPath).Array() {
		if isToolWork(part) {
			d.work, d.workBytes = append(d.work, toolWork{offset, part.Raw}), d.workBytes+int64(len(part.Raw))
		} else if !part.Get("thought").Bool() {
			offset += len(part.Get("text").Str)
		}
	}
}

func (c *call) Kept() int64 { return c.sent.workBytes }

// Write gives the agent nothing but data lines and pairs of line feeds. Google's
// Go SDK fails at a comment, another field or a lone line feed.
func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if ev.Data == "" {
		return c.KeepAlive(out)
	}
	s, chunk := &c.sent, dialect.Doc(ev.Data)
	if s.media = s.media || ev.Tag&tagMedia != 0; ev.Output > 0 {
		s.token = ""
	}
	if ev.Tag&tagCheckpoint != 0 && c.candidates == 1 {
		if c.usesCheckpoints() {
			s.token = chunk.Get(tokenPath).Raw
		}
		chunk = chunk.Delete(tokenPath) // or the SDKs would resume from it too, and multiply the attempts
	}

	switch {
	case c.Start.Spliced && strings.HasPrefix(ev.Data, "{"):
		if chunk = c.splice(chunk, ev); chunk == "" {
			return out
		}
	case s.id == "" && s.model == "":
		s.id, s.model, s.created = chunk.Get("responseId").Raw, chunk.Get("modelVersion").Raw, chunk.Get("createTime").Raw
	}
	if ev.Tag&tagToolWork != 0 {
		s.keepWork(chunk)
	}
	s.length += len(ev.Text)
	if strings.Contains(string(chunk), "\n") {
		return sse.Append(out, "", dialect.OneLine(string(chunk)))
	}
	return sse.Append(out, "", string(chunk))
}

// splice makes an event of a later attempt part of the first attempt's answer. It returns "" if nothing is left of it.
func (c *call) splice(chunk dialect.Doc, ev *dialect.Event) dialect.Doc {
	if c.Start.Method.Regenerates() {
		chunk = c.shiftSources(c.rewriteParts(chunk, ev))
		if ev.Trimmed && ev.Ends == 0 && chunk.Get(partsPath).Raw == noParts {
			return ""
		}
		// The SDKs would send this token with the agent's own request, which is not the one that it continues.
		if chunk.Get(reasonPath).Str == "CONTINUATION" {
			chunk = chunk.Delete(tokenPath).SetString(reasonPath, "MAX_TOKENS")
		}
	}
	chunk = chunk.Replace("responseId", c.sent.id).Replace("modelVersion", c.sent.model).Replace("createTime", c.sent.created)
	if usage := chunk.Get("usageMetadata"); usage.Get("promptTokenCount").Exists() {
		u := c.Start.Joined(readUsage(usage))
		chunk = chunk.
			Update("usageMetadata.promptTokenCount", u.Input).
			Update("usageMetadata.cachedContentTokenCount", u.CacheRead).
			Update("usageMetadata.candidatesTokenCount", u.Output-u.Reasoning).
			Update("usageMetadata.totalTokenCount", u.Input+u.Output+usage.Get("toolUsePromptTokenCount").Int())
	}
	return chunk
}

// rewriteParts takes from a continuation's parts the text that the seam trimmed, and
// all that was signed under its prompt. A call keeps its signature: without one, the agent's next request is refused.
func (c *call) rewriteParts(chunk dialect.Doc, ev *dialect.Event) dialect.Doc {
	parts := chunk.Get(partsPath).Array()
	skip, left := -len(ev.Text)-ev.Clipped, ev.Text
	for _, part := range parts {
		if !part.Get("thought").Bool() {
			skip += len(part.Get("text").Str)
		}
	}
	skip = max(skip, 0)
	c.sent.trimmed += skip

	var kept []string
	for _, part := range parts {
		edited, text := dialect.Doc(part.Raw), part.Get("text")
		switch n := min(skip, len(text.Str)); {
		case part.Get("functionCall").IsObject():
		case part.Get("thought").Bool():
			continue
		case isToolWork(part):
			if skip > 0 || ev.Trimmed && ev.Text == "" && len(c.sent.work) > 0 || slices.ContainsFunc(c.sent.work, func(w toolWork) bool { return w.part == part.Raw }) {
				continue // done again on the way to the seam
			}
		case text.Type == gjson.String:
			own := left[:min(len(text.Str)-n, len(left))]
			if skip, left = skip-n, left[len(own):]; own == "" {
				continue
			}
			edited = edited.Delete("thoughtSignature").SetString("text", own)
		}
		kept = append(kept, string(edited))
	}
	switch {
	case len(parts) == 0:
		return chunk
	case len(kept) == 0:
		return chunk.SetRaw(partsPath, noParts)
	}
	return chunk.SetRaw(partsPath, "["+strings.Join(kept, ",")+"]")
}

// shiftSources makes the offsets of a continuation's citations count from the start of the whole text.
func (c *call) shiftSources(chunk dialect.Doc) dialect.Doc {
	shift := int64(len(c.Start.Text) - c.sent.trimmed)
	for _, list := range []struct{ path, prefix string }{
		{"candidates.0.groundingMetadata.groundingSupports", "segment."},
		{"candidates.0.citationMetadata.citationSources", ""},
		{"candidates.0.citationMetadata.citations", ""}, // Vertex AI
	} {
		var shifted []string
		for _, item := range chunk.Get(list.path).Array() {
			source := dialect.Doc(item.Raw)
			if source.Get(list.prefix + "endIndex").Exists() { // a start of 0 is left out
				for _, offset := range []string{list.prefix + "startIndex", list.prefix + "endIndex"} {
					source = source.SetInt(offset, max(source.Get(offset).Int()+shift, 0))
				}
			}
			shifted = append(shifted, string(source))
		}
		if shifted != nil {
			chunk = chunk.SetRaw(list.path, "["+strings.Join(shifted, ",")+"]")
		}
	}
	return chunk
}

func (*call) KeepAlive(out []byte) []byte { return append(out, "\n\n"...) }

func (*call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	body := errorBody(f.Status, f.Words())
	if own := dialect.Doc(f.Body).Get("error"); own.IsObject() && own.Get("code").Type == gjson.Number {
		body = `{"error":` + dialect.OneLine(own.Raw) + `}`
	}
	return sse.Append(out, "", body), true
}
