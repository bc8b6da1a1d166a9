package gemini

import (
	"slices"
	"strconv"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
)

// Resume goes on from a checkpoint token if the agent has nothing past one, and
// else asks for a continuation. There is no prefill: newer models refuse it.
func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	body := dialect.Doc(c.req.JSON())
	if !dialect.ValidJSON(string(body)) {
		return dialect.Resumption{}, dialect.UnreadableBody
	}
	if one := body.Get("contents"); one.IsObject() { // the API takes one item for a list
		body = body.SetRaw("contents", "["+one.Raw+"]")
	}
	switch {
	case c.sent.token != "" && !slices.Contains(cut.Refused, dialect.Native):
		same := dialect.Doc(c.req.JSON()).Delete("continuation_token").SetRaw("continuationToken", c.sent.token)
		res := c.req.With(dialect.Native, same, nil)
		res.SameUpstream = true
		return res, ""
	case c.obstacle != "":
		return dialect.Resumption{}, c.obstacle
	case c.hasToken: // the answer's beginning is in the token, where no message can quote it
		return dialect.Resumption{}, continuationToken
	case c.sent.nonText:
		return dialect.Resumption{}, nonTextContent
	case cut.Said() == "":
		return c.req.Again(), ""
	case !body.Get("contents").IsArray() || !body.Get("contents.0").IsObject():
		return dialect.Resumption{}, dialect.UnreadableBody
	}

	if c.limitPath != "" {
		body = body.Update(c.limitPath, cut.Remaining(c.info.MaxTokens))
	}
	body = withAnswer(body, cut.Said()).SetRaw("contents.-1", turn("user", cut.Message()))
	return c.req.With(dialect.Continuation, body, seam.AfterMessage(cut.Text)), ""
}

// withAnswer ends the contents with the model's text.
func withAnswer(body dialect.Doc, text string) dialect.Doc {
	last := "contents." + strconv.FormatInt(body.Get("contents.#").Int()-1, 10)
	switch role := body.Get(last + ".role").Str; {
	case role == "model" && body.Get(last+".parts").IsArray(): // the agent's own prefill
		return body.SetRaw(last+".parts.-1", textPart(text))
	case role == "": // only a request of one turn may leave it out
		body = body.SetString(last+".role", "user")
	}
	return body.SetRaw("contents.-1", turn("model", text))
}

func turn(role, text string) string {
	return `{"role":"` + role + `","parts":[` + textPart(text) + `]}`
}

func textPart(text string) string { return `{"text":` + dialect.Quote(text) + `}` }
