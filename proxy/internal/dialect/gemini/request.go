// Package gemini is the dialect of Gemini's generateContent, on Google's own API and on Vertex AI.
package gemini

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Obstacles of this protocol.
const (
	nonTextContent    = "non_text_content"
	continuationToken = "continuation_token"
)

// Dialect returns the protocol. It assumes no operation, since every path names its own.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "gemini", Match: match, KeyHeader: "X-Goog-Api-Key", ErrorBody: errorBody, Open: open}
}

// target splits a path such as /v1beta/models/MODEL:METHOD. Code Assist's
// /v1internal:METHOD names no model, and wraps its events in a form of its own.
func target(path string) (model, method string) {
	slash := strings.LastIndexByte(path, '/')
	switch base := path[:max(slash, 0)]; base[strings.LastIndexByte(base, '/')+1:] {
	case "models", "tunedModels", "endpoints":
		last, _ := url.PathUnescape(path[slash+1:])
		model, method, _ = strings.Cut(last, ":")
	}
	return model, method
}

func wantsEvents(query string) bool {
	params, _ := url.ParseQuery(query)
	return cmp.Or(params.Get("alt"), params.Get("$alt")) == "sse"
}

func match(req upstream.Request) string {
	switch model, method := target(req.Path); {
	// Without alt=sse a stream is one JSON array, which is passed through.
	case method == "generateContent", method == "streamGenerateContent" && wantsEvents(req.Query):
		return dialect.OpGenerate
	case method == "countTokens", method == "computeTokens":
		return dialect.OpCountTokens
	case method == "embedContent", method == "batchEmbedContents", method == "predict" && strings.Contains(model, "embedding"):
		return dialect.OpEmbeddings
	}
	return ""
}

type call struct {
	dialect.Base
	candidates    int
	config, limit string // the names of the output limit and its object, as the request spells them
	hasToken      bool   // the agent itself goes on from a continuation token
	mcp           bool   // the server may call tools that have side effects

	got  received
	sent delivered
}

// open takes both spellings of each field, as the API does.
func open(req dialect.Request) dialect.Call {
	c := &call{Base: dialect.Base{Req: req}, candidates: 1}
	c.ReadRequest("contents", func(name string, value gjson.Result) {
		switch name {
		case "generationConfig", "generation_config":
			c.readConfig(name, value)
		case "continuationToken", "continuation_token":
			c.hasToken = value.Str != ""
		}
	})
	c.About.Model, _ = target(req.Path)
	c.About.Stream, c.About.Tools = req.Operation == dialect.OpGenerate && wantsEvents(req.Query), c.About.Tools || c.Tools.IsObject()
	c.mcp = slices.ContainsFunc(c.Tools.Array(), func(tool gjson.Result) bool {
		return tool.Get("mcpServers.0").Exists() || tool.Get("mcp_servers.0").Exists()
	})
	if c.candidates > 1 {
		c.About.Obstacle = dialect.SeveralChoices
	} else if c.hasToken { // the answer's beginning is in the token, where no message can quote it
		c.About.Obstacle = cmp.Or(c.About.Obstacle, continuationToken)
	}
	return c
}

func (c *call) readConfig(name string, config gjson.Result) {
	for key, value := range config.ForEach {
		if value.Type == gjson.Null {
			continue
		}
		switch key.Str {
		case "maxOutputTokens", "max_output_tokens":
			c.About.MaxTokens, c.config, c.limit = value.Int(), name, key.Str
		case "candidateCount", "candidate_count":
			c.candidates = int(min(max(value.Int(), 1), maxCandidates))
		case "responseMimeType", "response_mime_type":
			c.About.Structured = c.About.Structured || value.Str != "" && value.Str != "text/plain"
		case "responseSchema", "response_schema", "responseJsonSchema", "response_json_schema", "responseFormat", "response_format":
			c.About.Structured = true
		case "responseLogprobs", "response_logprobs":
			if value.Bool() {
				c.About.Obstacle = dialect.Logprobs
			}
		}
	}
}

func (c *call) Begin(start dialect.Start) {
	c.Start, c.sent.trimmed = start, 0
	c.got = received{pastCheckpoint: c.usesCheckpoints() && (c.hasToken || start.Method == dialect.Native)}
}

// usesCheckpoints reports whether this attempt's tokens can be resumed from.
// A continuation's tokens belong to a request that the agent never made.
func (c *call) usesCheckpoints() bool { return c.candidates == 1 && !c.Start.Method.Regenerates() }

// Repeat counts only MCP servers as having side effects: searches read, and code runs in a sandbox that is not kept.
func (c *call) Repeat() (dialect.Repeat, string) {
	return c.RepeatUnless(c.mcp && c.Req.Operation == dialect.OpGenerate)
}

func errorBody(status int, message string) string {
	name := "INTERNAL"
	switch {
	case status == http.StatusBadGateway, status == http.StatusServiceUnavailable:
		name = "UNAVAILABLE"
	case status == http.StatusGatewayTimeout, status == http.StatusRequestTimeout:
		name = "DEADLINE_EXCEEDED"
	case status == http.StatusTooManyRequests:
		name = "RESOURCE_EXHAUSTED"
	case status < http.StatusInternalServerError:
		name = "INVALID_ARGUMENT"
	}
	return `{"error":{"code":` + strconv.Itoa(status) + `,"message":` + dialect.Quote(message) + `,"status":"` + name + `"}}`
}
