package proxy_test

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
)

// responseMessage returns a message's events: three up to its text, and three that close it.
func responseMessage(index int, id, phase, text string) []string {
	at := `"output_index":` + strconv.Itoa(index)
	place := `"item_id":"` + id + `",` + at + `,"content_index":0`
	item := `"item":{"id":"` + id + `","type":"message","role":"assistant","phase":"` + phase + `","content":`
	part := `{"type":"output_text","text":"` + text + `"}`
	return []string{
		"output_item.added " + at + "," + item + "[]}",
		"content_part.added " + place + `,"part":{"type":"output_text","text":""}`,
		"output_text.delta " + place + `,"delta":"` + text + `"`,
		"output_text.done " + place + `,"text":"` + text + `"`,
		"content_part.done " + place + `,"part":` + part,
		"output_item.done " + at + "," + item + "[" + part + "]}",
	}
}

// cutResponse is a stream that ends after these events.
func cutResponse(events ...[]string) fm.Turn {
	return fm.Raw(responseEvents(slices.Concat([]string{responseCreated("first")}, slices.Concat(events...))...))
}

// laterResponse is a whole stream with an empty final output, as ChatGPT's backend sends it.
func laterResponse(events ...[]string) fm.Turn {
	return fm.Raw(responseEvents(slices.Concat([]string{responseCreated("later")}, slices.Concat(events...), []string{responseCompleted("later")})...))
}

func finalOutput(got reply, fields string) string {
	return responseEvent(got.body, "response.completed").Get("response.output.#." + fields).Raw
}

func TestResponsesSplice(t *testing.T) {
	t.Parallel()
	p, cut := fakeagent.Responses(), fm.Say(start).Then(fm.Reset)

	story(t, "the continuation adds each message with its phase, and no reasoning", func(t *testing.T) {
		first := cutResponse(responseItem(0, `{"id":"rs","type":"reasoning"}`), responseMessage(1, "a", "commentary", "Looking. "), responseMessage(2, "b", "final_answer", start)[:3])
		model := fm.Script(first, fm.Say("Looking. "+sentence).Resuming())
		got := newRig(t, model).respond(`"store":false,"previous_response_id":"resp_0","max_output_tokens":1000`)
		whole(t, got, "Looking. "+sentence)
		equal(t, "output", finalOutput(got, "[id,phase,content.0.text]"), `[["rs"],["a","commentary","Looking. "],["b","final_answer","`+sentence+`"]]`)
		sent := gjson.ParseBytes(model.Requests()[1].Body)
		equal(t, "roles", sent.Get("input.#.[role,phase]").Raw, `[["user"],["assistant","commentary"],["assistant","final_answer"],["user"]]`)
		equal(t, "texts", sent.Get("input.#.content.0.text|[0,1,2]").Raw, `["Why is the invoice wrong?","Looking. ","`+start+`"]`)
		equal(t, "history", sent.Get("previous_response_id").Str, "resp_0")
	})
	story(t, "the output limit is lowered by what was said", func(t *testing.T) {
		long := strings.Repeat("word ", 400) + sentence
		model := fm.Script(fm.Say(long).Then(fm.Reset), fm.Say(long).Resuming())
		whole(t, newRig(t, model).ask(p), long)
		if limit := gjson.GetBytes(model.Requests()[1].Body, "max_output_tokens").Int(); limit < 3500 || limit > 3700 {
			t.Errorf("the limit is %d, want 4096 less about 500", limit)
		}
	})
	story(t, "a server that says it stores nothing is spliced, also with unnamed events", func(t *testing.T) {
		unnamed := func(turn fm.Turn) fm.Turn {
			stream := regexp.MustCompile("(?m)^event: .*\n").ReplaceAllString(subject{Protocol: p}.raw(turn), "")
			return fm.Raw(": OPENROUTER PROCESSING\n\n" + strings.ReplaceAll(stream, `"object"`, `"store":false,"object"`))
		}
		whole(t, newRig(t, fm.Script(unnamed(fm.Say(start).Then(fm.EOF)), unnamed(fm.Say(sentence)))).respond(`"top_p":1`), sentence)
	})
	story(t, "a second message stays one of its own", func(t *testing.T) {
		got := newRig(t, fm.Script(cut, laterResponse(responseMessage(0, "a", "commentary", start), responseMessage(1, "b", "final_answer", "Done.")))).ask(p)
		whole(t, got, start+"Done.")
		equal(t, "output", finalOutput(got, "[id,phase]"), `[["item_1_0","commentary"],["b","final_answer"]]`)
	})
	story(t, "a message sent whole is trimmed like any other", func(t *testing.T) {
		whole(t, newRig(t, fm.Script(cut, laterResponse(responseMessage(0, "a", "", sentence)[5:]))).ask(p), sentence)
	})
	story(t, "a continuation that only repeats adds no empty message", func(t *testing.T) {
		got := newRig(t, fm.Script(cutResponse(responseMessage(0, "a", "", sentence)[5:]), fm.Say(sentence).Resuming())).ask(p)
		equal(t, "output", finalOutput(got, "content.0.text"), `["`+sentence+`"]`)
	})
	story(t, "a search and a call are numbered after the text", func(t *testing.T) {
		later := laterResponse(responseItem(0, `{"id":"rs","type":"reasoning"}`), responseItem(1, `{"id":"ws","type":"web_search_call"}`),
			responseItem(2, `{"id":"sh","type":"local_shell_call","call_id":"c"}`))
		got := newRig(t, fm.Script(fm.Say(sentence).Then(fm.Reset), later)).ask(p)
		whole(t, got, sentence, "()")
		equal(t, "output", finalOutput(got, "id"), `["item_1_0","ws","sh"]`)
	})
	story(t, "a call comes once from a server that reuses an index, and renames the item in its snapshot", func(t *testing.T) {
		call := func(id string) string { return `{"id":"` + id + `","type":"function_call","call_id":"c"}` }
		later := responseEvents(slices.Concat(responseMessage(0, "a", "", sentence)[:3], responseItem(0, call("x")), []string{responseCompleted("later", call("y"))})...)
		got := newRig(t, fm.Script(cut, fm.Raw(later))).ask(p)
		equal(t, "output", finalOutput(got, "type"), `["message","function_call"]`)
		equal(t, "the call's place", responseEvent(got.body, "response.output_item.added").Get("output_index").Int(), 1)
	})
	story(t, "citations keep pointing at their words", func(t *testing.T) {
		cite := func(id string, from, to int) []string {
			return []string{`output_text.annotation.added "item_id":"` + id + `","output_index":0,"content_index":0,"annotation_index":0,` +
				`"annotation":{"start_index":` + strconv.Itoa(from) + `,"end_index":` + strconv.Itoa(to) + `}`}
		}
		said := "Größe: " + strings.Repeat("zwölf ", 40) + "and then the totals of each line round"
		first := responseMessage(0, "a", "", said)
		model := fm.Func(func(req fm.Request) fm.Turn {
			_, repeat := req.Said()
			if repeat == "" {
				return cutResponse(first[:2], cite("a", 0, 5), first[2:3])
			}
			later, n := responseMessage(0, "b", "", repeat+" twice"), len([]rune(repeat))
			return laterResponse(later[:3], cite("b", n+1, n+6), later[3:])
		})
		got := newRig(t, model).ask(p)
		whole(t, got, said+" twice")
		var cited []string
		for _, note := range gjson.Get(finalOutput(got, "content.0.annotations"), "0").Array() {
			cited = append(cited, string([]rune(got.Text)[note.Get("start_index").Int():note.Get("end_index").Int()]))
		}
		equal(t, "cited words", cited, []string{"Größe", "twice"})
	})
	refusal := func(id string) []string {
		place, part := `"item_id":"`+id+`","output_index":0,"content_index":0`, `{"type":"refusal","refusal":"No."}`
		m := responseMessage(0, id, "", "")
		return []string{m[0], "content_part.added " + place + `,"part":{"type":"refusal"}`, "refusal.delta " + place + `,"delta":"No."`,
			"refusal.done " + place + `,"refusal":"No."`, "content_part.done " + place + `,"part":` + part, m[5]}
	}
	story(t, "a refusal in the continuation follows the text", func(t *testing.T) {
		got := newRig(t, fm.Script(cut, laterResponse(refusal("b")))).ask(p)
		whole(t, got, start)
		equal(t, "parts", finalOutput(got, "content.#.type"), `[["output_text","refusal"]]`)
	})
	story(t, "a cut in a refusal is a plain retry", func(t *testing.T) {
		got := newRig(t, fm.Script(cutResponse(refusal("a")[:3]), laterResponse(refusal("b")))).ask(p)
		equal(t, "decisions", got.decided(), "truncated:retry")
		equal(t, "deltas and endings", []int{strings.Count(got.body, "event: response.refusal.delta"), strings.Count(got.body, "event: response.completed")}, []int{1, 1})
	})
	story(t, "a continuation that reaches the output limit ends as incomplete", func(t *testing.T) {
		got := newRig(t, fm.Script(cut, fm.Say(sentence).MaxTokens().Resuming())).ask(p)
		whole(t, got, sentence)
		equal(t, "ending", []string{got.Finish, got.result.FinishReason}, []string{"incomplete", "max_output_tokens"})
	})
	story(t, "finished reasoning that had to be released is followed by a new answer", func(t *testing.T) {
		first := fm.Think("Look.").Say("").Pause(4 * time.Minute).Ping().Pause(4 * time.Minute).Ping().Pause(time.Minute).Then(fm.Reset)
		got := newRig(t, fm.Script(first, fm.Think("Again.").Say(sentence))).ask(p)
		whole(t, got, sentence)
		equal(t, "answer", []string{got.decided(), got.Reasoning, got.ID}, []string{"reset:resume", "Look.", "resp_1"})
	})
}
