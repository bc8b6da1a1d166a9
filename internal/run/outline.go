package run

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy"
)

// An Outline describes a request's prompt by keyed hashes and sizes, and holds none of its content.
type Outline struct {
	// After is the call of the same process whose parts this one repeats, if it repeats any.
	After int `json:"after,omitempty"`
	// Speaker is the same for requests that carry the same session's and subagent's ids.
	Speaker  string `json:"speaker,omitempty"`
	Tools    []Part `json:"tools,omitempty"`
	System   []Part `json:"system,omitempty"`
	Settings []Part `json:"settings,omitempty"`
	Messages []Part `json:"messages,omitempty"`
	// Answered is whether the model has spoken in the conversation, and Partial whether the server holds its beginning.
	Answered bool `json:"answered,omitempty"`
	Partial  bool `json:"partial,omitempty"`
	// Marked is set where the provider caches only what it reports as written.
	Marked bool `json:"marked,omitempty"`
}

// A Part is a tool, a block of instructions, a setting or a message. As it is stored, it may
// instead stand for Repeat parts of the earlier call's, from the index From on.
type Part struct {
	Hash string `json:"hash,omitempty"`
	// Name is a tool's or a setting's name, or a message's role. Size is in estimated tokens.
	Name string `json:"name,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Results are those that a message brings for the first time.
	Results []ResultSize `json:"results,omitempty"`

	From   int `json:"from,omitempty"`
	Repeat int `json:"repeat,omitempty"`
}

// A ResultSize says how large a tool's result is.
type ResultSize struct {
	Step int `json:"step"`
	// Call is an index of the step's tools.
	Call  int   `json:"call,omitempty"`
	Bytes int   `json:"bytes"`
	Size  int64 `json:"size"`
}

// A broughtResult is a result in the request at hand.
type broughtResult struct {
	proxy.ToolResult
	step, call int
}

// cacheSettings are the members of a request whose change can cost a provider's cache.
func cacheSettings() []string {
	return []string{
		"tool_choice", "parallel_tool_calls", "thinking", "reasoning", "reasoning_effort", "output_config", "output_format", "response_format",
		"text", "verbosity", "speed", "service_tier", "inference_geo", "context_management", "mcp_servers", "prompt_cache_key", "prompt_cache_retention",
		"generationConfig", "generation_config", "cachedContent", "additionalModelRequestFields", "outputConfig",
	}
}

func (k hashKey) outline(p proxy.Prompt, results []broughtResult, known *knownParts) *Outline {
	o := &Outline{Partial: p.Partial, Answered: p.Partial}
	marked := p.Settings["cache_control"] != ""
	part := func(json string, nameAt ...string) Part {
		d := known.describe(k, json, nameAt)
		marked = marked || d.marked
		return Part{Hash: d.hash, Name: d.name, Size: d.size}
	}
	if len(p.Messages) > 0 && gjson.Get(p.Messages[0], "type").Str == "additional_tools" { // where Codex has its tools
		for _, tool := range gjson.Get(p.Messages[0], "tools").Array() {
			o.Tools = append(o.Tools, part(tool.Raw, "name", "type"))
		}
		p.Messages = p.Messages[1:]
	}
	for _, tool := range p.Tools {
		declared := gjson.Get(tool, "functionDeclarations").Array() // Gemini has them all in one
		for _, one := range declared {
			o.Tools = append(o.Tools, part(one.Raw, "name"))
		}
		if len(declared) == 0 && !gjson.Get(tool, "cachePoint").Exists() {
			o.Tools = append(o.Tools, part(tool, "name", "function.name", "toolSpec.name", "custom.name", "type"))
		}
	}
	for _, block := range gjson.Parse(p.System).Array() {
		// Claude Code's first block differs from call to call, and Anthropic leaves it out of the prompt.
		if !strings.HasPrefix(block.Get("text").Str, "x-anthropic-billing-header:") && !block.Get("cachePoint").Exists() {
			o.System = append(o.System, part(block.Raw))
		}
	}
	messages := make([]Part, len(p.Messages))
	for i, message := range p.Messages {
		messages[i] = part(message, "role", "type")
		name := messages[i].Name
		o.Answered = o.Answered || name == "assistant" || name == "model" || strings.HasSuffix(name, "_call")
	}
	for _, r := range results {
		for i, message := range slices.Backward(p.Messages) {
			if strings.Contains(message, r.Content) && strings.Contains(message, r.ID) {
				messages[i].Results = append(messages[i].Results, ResultSize{r.step, r.call, len(r.Content), proxy.EstimateTokens(r.Content)})
				break
			}
		}
	}
	for len(messages) > 0 && messages[0].instructs() {
		o.System, messages = append(o.System, messages[0]), messages[1:]
	}
	o.Messages = messages
	for _, name := range slices.Sorted(maps.Keys(p.Settings)) {
		if value := p.Settings[name]; value != "" && slices.Contains(cacheSettings(), name) {
			o.Settings = append(o.Settings, Part{Hash: k.sum(name, value), Name: name})
		}
	}
	if marked {
		o.Settings = append(o.Settings, Part{Hash: "marked", Name: "cache_control"})
	}
	return o
}

func (p Part) instructs() bool { return p.Name == "system" || p.Name == "developer" }

// meaning appends the pieces of a part that reach the model. It leaves out cache markers, which move
// from request to request, and does not tell a text from the block that an agent wraps it in to mark it.
func meaning(pieces []string, value gjson.Result, depth int, marked *bool) []string {
	const deepest = 4 // a part of a tool's result
	if value.Type != gjson.JSON || depth > deepest {
		return append(pieces, value.Raw)
	}
	for key, member := range value.ForEach {
		switch {
		case key.Str == "cache_control", key.Str == "cachePoint":
			*marked = true
		case key.Str == "type" && member.Str == "text":
		case key.Str == "text", key.Str == "content", key.Type == gjson.Number:
			pieces = meaning(pieces, member, depth+1, marked)
		default:
			pieces = append(pieces, key.Str, member.Raw)
		}
	}
	return pieces
}

func (o *Outline) lists() [4]*[]Part {
	return [4]*[]Part{&o.Tools, &o.System, &o.Settings, &o.Messages}
}

// shortened returns o as it is stored after an earlier call's outline, so that a journal grows only by what is new.
func (o *Outline) shortened(earlier *Outline, call int) *Outline {
	short := *o
	short.After = call
	for i, list := range short.lists() {
		before, parts := *earlier.lists()[i], *list
		index := make(map[string]int, len(before))
		for at, part := range slices.Backward(before) {
			index[part.Hash] = at
		}
		*list = nil
		for len(parts) > 0 {
			from, n := index[parts[0].Hash], 0
			for n < len(parts) && from+n < len(before) && parts[n].Hash == before[from+n].Hash && parts[n].Results == nil {
				n++
			}
			if n == 0 {
				*list, parts = append(*list, parts[0]), parts[1:]
			} else {
				*list, parts = append(*list, Part{From: from, Repeat: n}), parts[n:]
			}
		}
	}
	return &short
}

// expanded undoes shortened. It returns nil if o was made from another outline.
func (o *Outline) expanded(earlier *Outline) *Outline {
	whole := *o
	for i, list := range whole.lists() {
		before, parts := *cmp.Or(earlier, new(Outline)).lists()[i], *list
		*list = nil
		for _, part := range parts {
			switch {
			case part.Repeat == 0:
				*list = append(*list, part)
			case part.From < 0 || part.Repeat < 0 || part.Repeat > len(before)-part.From:
				return nil
			case *list == nil && part.Repeat == len(before):
				// A history that only grows is not copied at each call. The earlier one gives up its spare room.
				*list, *earlier.lists()[i] = before, slices.Clip(before)
			default:
				*list = append(*list, before[part.From:part.From+part.Repeat]...)
			}
		}
	}
	return &whole
}

func sizeOf(parts []Part) (size int64) {
	for i := range parts {
		size += parts[i].Size
	}
	return size
}
