package proxy_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// block is an Anthropic content block: its start, and its deltas.
type block []string

func textBlock(text string, cited ...string) block {
	b := block{`{"type":"text","text":""}`}
	for _, passage := range cited {
		b = append(b, `{"type":"citations_delta","citation":{"cited_text":"`+passage+`"}}`)
	}
	return append(b, `{"type":"text_delta","text":"`+text+`"}`)
}

func search(id string) []block {
	return []block{
		{`{"type":"server_tool_use","id":"` + id + `","name":"web_search","input":{}}`, `{"type":"input_json_delta","partial_json":"{\"query\":"}`, `{"type":"input_json_delta","partial_json":"\"sky\"}"}`},
		{`{"type":"web_search_tool_result","tool_use_id":"` + id + `","content":[{"encrypted_content":"abc"}]}`},
	}
}

// message returns a stream of blocks. Unless it is whole, it breaks inside the last.
func message(whole bool, blocks ...block) fm.Turn {
	var s strings.Builder
	emit := func(name, fields string) { fmt.Fprintf(&s, "event: %s\ndata: {\"type\":%q%s}\n\n", name, name, fields) }
	emit("message_start", `,"message":{"id":"msg","role":"assistant","content":[],"usage":{"input_tokens":9}}`)
	for i, b := range blocks {
		emit("content_block_start", fmt.Sprintf(`,"index":%d,"content_block":%s`, i, b[0]))
		for _, delta := range b[1:] {
			emit("content_block_delta", fmt.Sprintf(`,"index":%d,"delta":%s`, i, delta))
		}
		if whole || i < len(blocks)-1 {
			emit("content_block_stop", fmt.Sprintf(`,"index":%d`, i))
		}
	}
	if whole {
		emit("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":9}`)
		emit("message_stop", "")
	}
	return fm.Raw(s.String())
}

// blocksOf tells the blocks of a stream in short: a text with its citations in brackets, or a type.
func blocksOf(stream string) (blocks []string) {
	for line := range strings.Lines(stream) {
		event := gjson.Parse(strings.TrimPrefix(line, "data: "))
		if kind := event.Get("content_block.type").Str; kind != "" {
			blocks = append(blocks, strings.TrimPrefix(kind, "text"))
		} else if cited := event.Get("delta.citation.cited_text"); cited.Exists() {
			blocks[event.Get("index").Int()] += "[" + cited.Str + "]"
		} else if text := event.Get("delta.text"); text.Exists() {
			blocks[event.Get("index").Int()] += text.Str
		}
	}
	return blocks
}

func TestAContinuationSeesWhatTheAgentHas(t *testing.T) {
	p := fakeagent.Anthropic()
	compaction := block{`{"type":"compaction","content":null}`, `{"type":"compaction_delta","content":"Summary"}`}
	first, second := search("s1"), search("s2")
	for name, c := range map[string]struct {
		cut, rest []block
		sent      string // the assistant's content in the continuation
		want      []string
	}{
		"quoted words that span blocks leave no empty block, and no citation twice": {
			[]block{textBlock("The sky "), textBlock("is blue", "A"), textBlock(" and the grass", "B")},
			[]block{textBlock("The sky "), textBlock("is blue", "A"), textBlock(" and the grass is green.", "B", "C")},
			`[{"type":"text","text":"The sky is blue and the grass"}]`,
			[]string{"The sky ", "[A]is blue", "[B] and the grass[C] is green."},
		},
		"a block that ends at the seam stays as it was": {
			[]block{textBlock("The sky "), textBlock("is blue", "A")},
			[]block{textBlock("The sky "), textBlock("is blue", "A"), textBlock(" today.")},
			`[{"type":"text","text":"The sky is blue"}]`,
			[]string{"The sky ", "[A]is blue", " today."},
		},
		"a search and its result go back, and are not delivered twice": {
			[]block{textBlock("Let me look. "), first[0], first[1], textBlock("The sky is")},
			[]block{textBlock("Let me look. "), first[0], first[1], textBlock("The sky is blue.")},
			`[{"type":"text","text":"Let me look. "},{"type":"server_tool_use","id":"s1","name":"web_search","input":{"query":"sky"}},` + first[1][0] + `,{"type":"text","text":"The sky is"}]`,
			[]string{"Let me look. ", "server_tool_use", "web_search_tool_result", "The sky is blue."},
		},
		"a new search is delivered, since new citations may need it": {
			[]block{textBlock("The sky is")},
			[]block{second[0], second[1], textBlock("The sky is blue.", "A")},
			`[{"type":"text","text":"The sky is"}]`,
			[]string{"The sky is", "server_tool_use", "web_search_tool_result", "[A] blue."},
		},
		"a compaction goes back, and there is never a second": {
			[]block{compaction, textBlock("The sky is")},
			[]block{compaction, textBlock("The sky is blue.")},
			`[{"type":"compaction","content":"Summary"},{"type":"text","text":"The sky is"}]`,
			[]string{"compaction", "The sky is blue."},
		},
	} {
		story(t, name, func(t *testing.T) {
			model := fm.Script(message(false, c.cut...), message(true, c.rest...))
			got := newRig(t, model).ask(p)
			equal(t, "decisions", got.decided(), "truncated:resume")
			equal(t, "blocks", blocksOf(got.body), c.want)
			equal(t, "sent back", gjson.GetBytes(model.Requests()[1].Body, "messages.1.content").Raw, c.sent)
		})
	}
	story(t, "a search that has no result yet cannot go back", func(t *testing.T) {
		got := newRig(t, fm.Script(message(false, first[0], textBlock("While I wait")))).ask(p)
		equal(t, "decisions", got.decided(), "truncated:none/resume_not_allowed/server_tool_unanswered")
	})
	story(t, "reasoning_content goes back", func(t *testing.T) {
		model := fm.Script(fm.Raw(chunk(`"reasoning_content":"Look "`, "null")+chunk(`"reasoning_content":"first."`, "null")+says(start, "null")), fm.Raw(says(sentence, `"stop"`)+done))
		whole(t, newRig(t, model).ask(fakeagent.Chat()), sentence)
		equal(t, "sent back", gjson.GetBytes(model.Requests()[1].Body, "messages.1.reasoning_content").Str, "Look first.")
	})
	const signed, bound = `{"type":"reasoning.encrypted","id":"a","data":"sig"}`, `{"type":"reasoning.text","format":"anthropic-claude-v1","signature":"bound"}`
	details, call := chunk(`"reasoning_details":[`+bound+","+signed+`]`, "null"), calls("0", "a", "null")
	for name, rest := range map[string]string{
		"before the text": details + says(sentence, "null") + call,
		"with the call":   says(sentence, "null") + strings.Replace(call, `"tool_calls"`, `"reasoning_details":[`+bound+","+signed+`],"tool_calls"`, 1),
		"after the call":  says(sentence, "null") + call + details,
	} {
		story(t, "a call keeps a signature that comes "+name, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(says(start, "null")), fm.Raw(rest+chunk("", `"tool_calls"`)+done))).ask(fakeagent.Chat())
			whole(t, got, sentence, "write({})")
			equal(t, "the call's, and the reasoning's", []int{strings.Count(got.body, signed), strings.Count(got.body, bound)}, []int{1, 0})
		})
	}
}

func TestStructuredOutputIsReplayed(t *testing.T) {
	const begun, answer = `{"total": 12`, `{"total": 1250, "unit": "cent"}`
	for _, c := range []struct {
		fakeagent.Protocol
		fields string
	}{
		{fakeagent.Anthropic(), `"output_config":{"format":{"type":"json_schema"}}`},
		{fakeagent.Chat(), `"response_format":{"type":"json_object"}`},
		{fakeagent.Responses(), `"text":{"format":{"type":"json_object"}}`},
		{fakeagent.Gemini(), `"generationConfig":{"responseMimeType":"application/json"}`},
	} {
		story(t, c.Name+" takes only an answer that begins with the delivered text", func(t *testing.T) {
			model := fm.Script(fm.Say(begun).Then(fm.Reset), fm.Say(`{"total":  1250}`), fm.Think("Again.").Say(answer))
			got := newRig(t, model).post(c.Protocol, with(c.Protocol, c.fields))
			whole(t, got, answer)
			equal(t, "decisions", got.decided(), "reset:resume, bad_continuation:retry")
			equal(t, "method and blocks", []any{got.result.Method, got.TextBlocks}, []any{proxy.Method("replay"), 1})
			equal(t, "the request", model.Requests()[2].Body, model.Requests()[0].Body)
		})
	}
}

func TestAResumeDoesNotCopyTheRequest(t *testing.T) {
	const size = 8 << 20
	for _, p := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini()} {
		s := subject{Protocol: p}
		body, stream := p.Request(strings.Repeat("x", size)), s.raw(fm.Say(sentence))
		cut, _, _ := strings.Cut(stream, " twice")
		relay := relayer(t, p, body, cut, stream)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		relay()
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size*3/2 {
			t.Errorf("%s: %d MiB were allocated for a request of %d", p.Name, allocated>>20, size>>20)
		}
	}
}
