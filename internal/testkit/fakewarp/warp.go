// Package fakewarp is a model of Warp's client. It stands apart from fakeagent, which the
// demo uses, so that the binary does not link the protobuf library's reflection.
package fakewarp

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/internal/testkit/fakeagent"
)

// MultiAgent returns Warp's protocol, as the first turn of a conversation. A
// shell command is read as a tool's name, a space and its arguments.
func MultiAgent() fakeagent.Protocol {
	return fakeagent.Protocol{
		Name:    "multiagent",
		Path:    "/ai/multi-agent",
		Request: func(prompt string) string { return new(Warp).Query(prompt) },
		Read:    func(stream string) (fakeagent.Answer, error) { return new(Warp).Read(stream) },
	}
}

// WarpKey is the user's provider key, which every request's body holds.
const WarpKey = "sk-of-the-warp-user"

// Warp is a model of Warp's client, for one conversation. The zero value has no tasks yet.
type Warp struct {
	// Executed are the calls that the client has run.
	Executed []fakeagent.Call
	// Reports are the errors that the client would report and carry on after.
	Reports []string

	conversation, run string
	tasks             []pb // in the order of their creation
	root              string
	saved             map[string]pb // nil outside a transaction; a task created in it has no Message
	unanswered        []fakeagent.Call

	// The rest is about the current stream.
	answer    fakeagent.Answer
	exchanges map[string]bool // by task
	added     map[string]bool // by message
	finished  pb
}

// Query returns the request for a user's prompt.
func (w *Warp) Query(prompt string) string {
	return w.request(fmt.Sprintf(`user_inputs{inputs{user_query{query:%q}}}`, prompt))
}

// Results returns the request that answers the calls which the last stream made the client run.
func (w *Warp) Results() string {
	var inputs string
	for _, call := range w.unanswered {
		inputs += fmt.Sprintf(`inputs{tool_call_result{tool_call_id:%q}}`, call.ID)
	}
	return w.request("user_inputs{" + inputs + "}")
}

// Resume returns the client's own request after a cut.
func (w *Warp) Resume() string { return w.request("resume_conversation{}") }

func (w *Warp) request(input string) string {
	request := parsePB("Request", fmt.Sprintf(
		`input{context{directory{pwd:"/work"}} %s} settings{model_config{base:"auto"} api_keys{key:%q}} metadata{conversation_id:%q}`,
		input, WarpKey, w.conversation))
	request.mutable("task_context").setList("tasks", w.active())
	w.answer, w.exchanges, w.added, w.finished = fakeagent.Answer{}, map[string]bool{w.root: true}, map[string]bool{}, pb{}
	return string(request.wire())
}

// Read takes a whole stream, and treats as violations what the real client would only report.
func (w *Warp) Read(stream string) (fakeagent.Answer, error) {
	violation := w.Receive(stream)
	answer, err := w.End()
	if violation == nil && len(w.Reports) > 0 {
		violation = errors.New(w.Reports[0])
	}
	if violation != nil {
		return answer, violation
	}
	return answer, err
}

// Receive applies whole events. It fails at one that the client could not decode, or that follows the ending.
func (w *Warp) Receive(stream string) error {
	if w.added == nil {
		w.exchanges, w.added = map[string]bool{}, map[string]bool{}
	}
	all, err := fakeagent.Events(stream)
	for _, ev := range all {
		data := strings.Trim(ev.Data, `"`)
		wire, err := base64.URLEncoding.Strict().DecodeString(data)
		if err != nil {
			return fmt.Errorf("%s: %w", data, err)
		}
		event, err := decodePB("Event", wire)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", data, err)
		case w.finished.Message != nil:
			return errors.New("an event follows finished: " + event.text())
		case data == "":
			w.answer.KeepAlives++
		}
		w.handle(event)
	}
	return err
}

func (w *Warp) handle(event pb) {
	switch event.kind() {
	case "init":
		init := event.sub("init")
		if w.answer.ID != "" && init.str("conversation_id") == w.conversation && init.str("run_id") == w.run {
			w.report("a second init with the same ids")
		}
		w.conversation, w.run, w.answer.ID = init.str("conversation_id"), init.str("run_id"), init.str("request_id")
	case "client_actions":
		for _, action := range event.sub("client_actions").list("actions") {
			if err := w.apply(action); err != nil {
				w.report(action.kind() + ": " + err.Error())
				break
			}
		}
	case "finished":
		w.finished = event.sub("finished")
	}
}

func (w *Warp) report(what string) { w.Reports = append(w.Reports, what) }

// End is the end of the response. Only now, and only after a success, does the client run the stream's calls.
func (w *Warp) End() (fakeagent.Answer, error) {
	a := w.answer
	for _, task := range w.tasks {
		for _, message := range task.list("messages") {
			if w.added[message.str("id")] {
				gather(&a, message)
			}
		}
	}
	err := fakeagent.ErrShort
	if w.finished.Message != nil {
		a.Finish = w.finished.kind()
		err = &fakeagent.Failure{Message: strings.TrimSuffix(a.Finish+": "+w.finished.sub("internal_error").str("message"), ": ")}
	}
	if w.finished.Message == nil || a.Finish != "done" && a.Finish != "" {
		w.saved, w.unanswered = nil, nil // an error commits
		return a, err
	}
	if w.saved != nil {
		w.report("a transaction is left open")
	}
	w.Executed, w.unanswered = append(w.Executed, a.Calls...), a.Calls
	return a, nil
}

func gather(a *fakeagent.Answer, message pb) {
	a.Reasoning += message.sub("agent_reasoning").str("reasoning")
	if text := message.sub("agent_output").str("text"); text != "" {
		a.Text += text
		a.TextBlocks++
	}
	if call := message.sub("tool_call"); message.has("tool_call") && call.kind() != "server" && call.kind() != "subagent" {
		name, arguments, _ := strings.Cut(call.sub("run_shell_command").str("command"), " ")
		a.Calls = append(a.Calls, fakeagent.Call{ID: call.str("tool_call_id"), Name: name, Arguments: arguments})
	}
}

// Messages returns the ids of each task's messages.
func (w *Warp) Messages() map[string][]string {
	ids := map[string][]string{}
	for _, task := range w.tasks {
		var own []string
		for _, message := range task.list("messages") {
			own = append(own, message.str("id"))
		}
		ids[task.str("id")] = own
	}
	return ids
}

// Active returns the ids of the tasks that a request would carry.
func (w *Warp) Active() []string {
	var ids []string
	for _, task := range w.active() {
		ids = append(ids, task.str("id"))
	}
	return ids
}

// active returns the root, and the tasks of the subagents that have not reported back.
func (w *Warp) active() []pb {
	var active []pb
	var visit func(id string)
	visit = func(id string) {
		task, err := w.task(id)
		if err != nil || slices.ContainsFunc(active, hasID(id)) {
			return
		}
		active = append(active, task)
		messages := task.list("messages")
		for i, message := range messages {
			call := message.sub("tool_call")
			if call.has("subagent") && !slices.ContainsFunc(messages[i:], func(later pb) bool {
				return later.has("tool_call_result") && later.sub("tool_call_result").str("tool_call_id") == call.str("tool_call_id")
			}) {
				visit(call.sub("subagent").str("task_id"))
			}
		}
	}
	visit(w.root)
	return active
}
