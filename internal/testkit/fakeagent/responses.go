package fakeagent

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Responses returns OpenAI's Responses protocol, with store: false.
func Responses() Protocol {
	return Protocol{
		Name: "responses",
		Path: "/v1/responses",
		Request: func(prompt string) string {
			return `{"model":"gpt-5","max_output_tokens":4096,"stream":true,"store":false,"input":[{"role":"user","content":` + quote(prompt) + `}]}`
		},
		Read: func(stream string) (Answer, error) { return readAll(stream, &responses{}) },
	}
}

type responses struct {
	identity string
	sequence int64    // of the next event
	done     []string // the finished items
	open     *item
	failure  string // of an error event, after which only response.failed may come
}

// item is an output item, as its deltas have it so far.
type item struct {
	id, kind string
	parts    []string // the content of each; a call has one
	// due lists the endings of the .done events that the last part still needs.
	due []string
}

func (r *responses) read(a *Answer, ev Event) (bool, error) {
	if ev == (Event{}) {
		a.KeepAlives++
		return false, nil
	}
	e, err := ev.json()
	if err != nil {
		return false, err
	}
	name, number := e.Get("type").Str, e.Get("sequence_number")
	switch {
	case ev.name != "" && ev.name != name:
		return false, fmt.Errorf("event %q holds %s", ev.name, ev.Data)
	case number.Exists() && number.Int() != r.sequence:
		return false, fmt.Errorf("sequence number %d is due: %s", r.sequence, ev.Data)
	case !number.Exists() && name != "keepalive" && !strings.HasSuffix(name, ".delta"):
		return false, errors.New("no sequence number: " + ev.Data)
	case number.Exists() || name != "keepalive":
		r.sequence++
	}

	switch {
	case name == "error" || name == "response.failed" || r.failure != "":
		return r.fail(name, e)
	case (name == "response.created") != (r.identity == ""):
		return false, errors.New("response.created must come first, and once: " + ev.Data)
	case name == "keepalive":
		a.KeepAlives++
		return false, nil
	case e.Get("response").Exists():
		return r.snapshot(a, name, e.Get("response"))
	case e.Get("output_index").Exists():
		return false, r.output(a, strings.TrimPrefix(name, "response."), e)
	}
	return false, nil
}

// fail wants an error in the forms that all clients raise, and then the event that Codex acts on.
func (r *responses) fail(name string, e gjson.Result) (bool, error) {
	describe := func(failure gjson.Result) string { return failure.Get("code").Str + ": " + failure.Get("message").Str }
	if name == "error" && r.failure == "" && describe(e) == describe(e.Get("error")) {
		r.failure = describe(e)
		return false, nil
	}
	response := e.Get("response")
	if name != "response.failed" || describe(response.Get("error")) != r.failure || response.Get("status").Str != "failed" ||
		r.identity != "" && identity(response) != r.identity {
		return false, errors.New("want an error event, flat and nested, and then the same in response.failed: " + e.Raw)
	}
	return true, &Failure{r.failure}
}

func identity(response gjson.Result) string { return response.Get("[id,created_at,model]").Raw }

func (r *responses) snapshot(a *Answer, name string, response gjson.Result) (bool, error) {
	if r.identity == "" {
		r.identity, a.ID = identity(response), response.Get("id").Str
	}
	var output []string
	for _, item := range response.Get("output").Array() {
		output = append(output, item.Raw)
	}
	switch {
	case identity(response) != r.identity:
		return false, errors.New("a snapshot of another response: " + response.Raw)
	case r.open != nil || !slices.Equal(output, r.done):
		return false, fmt.Errorf("the snapshot's output is not the items that came:\n%s\n%s", output, r.done)
	case name != "response.completed" && name != "response.incomplete":
		return false, nil
	}
	usage := response.Get("usage")
	a.Finish, a.InputTokens = response.Get("status").Str, usage.Get("input_tokens").Int()
	if a.InputTokens+usage.Get("output_tokens").Int() != usage.Get("total_tokens").Int() {
		return false, errors.New("the usage does not add up: " + usage.Raw)
	}
	return true, nil
}

func (r *responses) output(a *Answer, name string, e gjson.Result) error {
	starts, id := name == "output_item.added", e.Get("item_id").Str+e.Get("item.id").Str
	if starts != (r.open == nil) || int(e.Get("output_index").Int()) != len(r.done) || !starts && id != r.open.id {
		return fmt.Errorf("item %d is due, and %+v is open: %s", len(r.done), r.open, e.Raw)
	}
	switch name {
	case "output_item.added":
		return r.begin(a, e.Get("item"))
	case "output_item.done":
		err := r.open.check(a, e.Get("item"))
		r.done, r.open = append(r.done, e.Get("item").Raw), nil
		return err
	}
	return r.open.read(a, name, e)
}

func (r *responses) begin(a *Answer, added gjson.Result) error {
	r.open = &item{id: added.Get("id").Str, kind: added.Get("type").Str}
	if slices.ContainsFunc(r.done, func(done string) bool { return gjson.Get(done, "id").Str == r.open.id }) {
		return errors.New("two items have the id " + r.open.id)
	}
	if id := added.Get("call_id"); id.Exists() {
		a.Calls = append(a.Calls, Call{ID: id.Str, Name: added.Get("name").Str})
	}
	if r.open.kind == "function_call" || r.open.kind == "custom_tool_call" {
		r.open.parts, r.open.due = []string{""}, []string{".done"}
	}
	return nil
}

// read takes an event inside the item.
func (it *item) read(a *Answer, name string, e gjson.Result) error {
	if it.kind != "message" && it.kind != "reasoning" && it.parts == nil {
		return nil // a built-in tool, whose events have no common form
	}
	if strings.HasSuffix(name, "_part.added") && len(it.due) == 0 {
		it.parts, it.due = append(it.parts, ""), []string{".done", "_part.done"}
		if e.Get("part.type").Str == "output_text" {
			a.TextBlocks++
		}
	} else if strings.HasSuffix(name, "_part.added") || len(it.due) == 0 {
		return errors.New("an event outside its part: " + e.Raw)
	}
	last := len(it.parts) - 1
	if int(e.Get("content_index").Int()+e.Get("summary_index").Int()) != last {
		return fmt.Errorf("part %d is open: %s", last, e.Raw)
	}

	switch delta := e.Get("delta").Str; {
	case strings.HasSuffix(name, ".done"):
		if !strings.HasSuffix(name, it.due[0]) || content(e)+content(e.Get("part")) != it.parts[last] {
			return fmt.Errorf("want a %s that holds %q: %s", it.due[0], it.parts[last], e.Raw)
		}
		it.due = it.due[1:]
	case !strings.HasSuffix(name, ".delta"):
	case it.due[0] != ".done":
		return errors.New("a delta after its .done: " + e.Raw)
	default:
		switch it.parts[last] += delta; {
		case name == "output_text.delta":
			a.Text += delta
		case it.kind == "reasoning":
			a.Reasoning += delta
		case it.kind != "message":
			a.Calls[len(a.Calls)-1].Arguments += delta
		}
	}
	return nil
}

// content returns the field that holds a part's or a call's content, of which there is one at most.
func content(holder gjson.Result) string {
	return holder.Get("text").Str + holder.Get("refusal").Str + holder.Get("arguments").Str + holder.Get("input").Str
}

// check compares the finished item with its deltas.
func (it *item) check(a *Answer, done gjson.Result) error {
	var parts []string
	switch it.kind {
	case "message", "reasoning":
		for _, part := range append(done.Get("summary").Array(), done.Get("content").Array()...) {
			parts = append(parts, content(part))
		}
	case "function_call", "custom_tool_call":
		parts = []string{content(done)}
	}
	if len(it.due) > 0 || done.Get("type").Str != it.kind || !slices.Equal(parts, it.parts) {
		return fmt.Errorf("the item is not what its events made, %+v: %s", *it, done.Raw)
	}
	// The fake model numbers both by request.
	if seal := done.Get("encrypted_content"); seal.Exists() && strings.TrimPrefix(seal.Str, "sealed_") != strings.TrimPrefix(a.ID, "resp_") {
		return errors.New("a reasoning item was sealed for another request")
	}
	return nil
}
