package multiagent

import "slices"

// task is one task of a mirror.
type task struct {
	id       string
	head     message // every field but the messages; replaced, never changed
	messages []entry
	index    map[string]int // the first message with each id; nil until it is needed
	// exchange is whether the client lets this stream update the task's messages.
	exchange bool
}

// entry is one message of a task.
type entry struct {
	id     string
	body   message // never changed in place
	edited *node   // in place of body, once a mask has touched it
}

// entrySize is about how much memory an entry takes.
const entrySize = 48

func (e *entry) node() *node {
	if e.edited == nil {
		e.edited = newNode(taskMessages, e.body)
	}
	return e.edited
}

func (e *entry) encoded() message {
	if e.edited != nil {
		e.body, e.edited = e.edited.encoded(), nil
	}
	return e.body
}

func (t *task) parent() string { return string(t.head.get(taskDependencies, dependencyParent)) }

func (t *task) add(encoded message) {
	id := string(encoded.get(messageID))
	if _, taken := t.index[id]; t.index != nil && !taken {
		t.index[id] = len(t.messages)
	}
	t.messages = append(t.messages, entry{id: id, body: encoded})
}

func (t *task) reindex() {
	t.index = make(map[string]int, len(t.messages))
	for i, e := range slices.Backward(t.messages) {
		t.index[e.id] = i
	}
}

// clone returns a copy that later changes do not reach.
func (t *task) clone() *task {
	for i := range t.messages {
		t.messages[i].encoded()
	}
	return &task{id: t.id, head: t.head, messages: slices.Clone(t.messages), exchange: t.exchange}
}

// awaited returns the tasks of the subagent calls that no later result answers.
func (t *task) awaited() []string {
	var ids []string
	answered := map[string]bool{}
	for i := range slices.Backward(t.messages) {
		body := t.messages[i].encoded()
		if result := body.get(messageResult); result != nil {
			answered[string(result.get(callID))] = true
		}
		call := body.get(messageCall)
		if subagent := call.get(callSubagent); subagent != nil && !answered[string(call.get(callID))] {
			ids = append(ids, string(subagent.get(subagentTask)))
		}
	}
	return ids
}

func (t *task) encoded() message {
	out := slices.Clip(t.head)
	for i := range t.messages {
		out = out.put(taskMessages, t.messages[i].encoded())
	}
	return out
}
