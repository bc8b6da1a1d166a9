package multiagent

import (
	"maps"
	"slices"
)

const (
	// maxWork bounds the bytes that building a mirror may copy. Real
	// conversations need a few times their own size at most.
	maxWork = 256 << 20
	// nodeSize is about what a message or a field costs once it is taken apart.
	nodeSize = 128
)

// allowance is what is left of maxWork.
type allowance int

func (a *allowance) spend(bytes int) bool {
	*a -= allowance(bytes)
	return *a >= 0
}

// mirror is the client's task list, rebuilt from its request and the actions
// that it was given. A method that returns false leaves the mirror in doubt:
// the action failed in the client, or nobody can tell what it did there.
type mirror struct {
	allowance
	schema schema
	tasks  map[string]*task
	root   string
	// saved is nil outside a transaction. A task that was created in it is saved as nil.
	saved map[string]*task
	// absent holds the subagents' tasks that the client is known not to have.
	absent map[string]bool
}

// newMirror starts from a request's tasks and applies the actions of the events.
func newMirror(request, events message) (_ *mirror, obstacle string) {
	m := &mirror{allowance: maxWork, schema: messageSchema(), tasks: map[string]*task{}}
	switch sure := m.load(request.get(requestTaskContext)) && m.replay(events); {
	case m.allowance < 0:
		return nil, mirrorTooLarge
	case !sure:
		return nil, mirrorInDoubt
	}
	return m, ""
}

func (m *mirror) load(context message) bool {
	for encoded := range context.all(taskContextTasks) {
		t := m.insert(encoded)
		if t == nil || t.parent() == "" && !m.setRoot(t) {
			return false
		}
	}
	if root := m.tasks[m.root]; root != nil {
		// With several tasks, the request does not say which one it addressed.
		root.exchange = len(m.tasks) == 1
	}
	_, m.absent = m.active()
	return context.valid()
}

func (m *mirror) replay(events message) bool {
	actions := 0
	for event := range events.all(eventActions) {
		for action := range event.all(actionsList) {
			if actions++; !m.apply(action.member()) {
				return false
			}
		}
	}
	// A request holds only the active tasks. One that wakes may exist in the client alone.
	_, missing := m.active()
	maps.DeleteFunc(missing, func(id string, _ bool) bool { return m.absent[id] })
	return actions > 0 && m.tasks[m.root] != nil && len(missing) == 0
}

func (m *mirror) apply(action field) bool {
	body := action.body
	switch action.num {
	case actionCreateTask:
		return m.create(body.get(createdTask))
	case actionAddMessages:
		t := m.touch(body.get(targetTask))
		if t == nil {
			return false
		}
		t.exchange = true
		return m.extend(t, body, targetValue)
	case actionUpdate, actionAppend:
		return m.patch(body, action.num == actionAppend)
	case actionDescription:
		return m.set(m.touch(body.get(targetTask)), taskDescription, body.get(targetValue))
	case actionServerData:
		return m.set(m.tasks[string(body.get(targetTask))], taskServerData, body.get(targetValue))
	case actionMove:
		return m.move(body)
	case actionBegin:
		if m.saved == nil {
			m.saved = map[string]*task{}
		}
	case actionRollback:
		if m.saved == nil { // the client may have one open since an earlier turn
			return false
		}
		for id, t := range m.saved {
			if m.tasks[id] = t; t == nil {
				delete(m.tasks, id)
			}
		}
		m.saved = nil
	case actionCommit:
		m.saved = nil
	case actionSuggestions, actionSummary: // the client ignores a summary
	default: // a new conversation, or an action of a later version
		return false
	}
	return true
}

// insert adds a task, and returns nil if it is broken or its id is taken.
func (m *mirror) insert(encoded message) *task {
	t := &task{id: string(encoded.get(taskID)), head: encoded.without(taskMessages)}
	if t.id == "" || m.tasks[t.id] != nil || !encoded.valid() || !m.spend(nodeSize) || !m.extend(t, encoded, taskMessages) {
		return nil
	}
	m.tasks[t.id] = t
	return t
}

// setRoot makes a task the root. A conversation gets only one, even if that is rolled back.
func (m *mirror) setRoot(t *task) bool {
	first := m.root == ""
	m.root = t.id
	return first
}

func (m *mirror) create(encoded message) bool {
	t := m.insert(encoded)
	if t == nil {
		return false
	}
	t.exchange = true
	if m.saved != nil {
		m.saved[t.id] = nil
	}
	if t.parent() == "" {
		return m.setRoot(t)
	}
	return t.parent() != t.id && m.tasks[t.parent()] != nil
}

// touch returns a task, or nil, for a change that a rollback undoes.
func (m *mirror) touch(id message) *task {
	t := m.tasks[string(id)]
	if _, done := m.saved[string(id)]; t == nil || m.saved == nil || done {
		return t
	}
	if !m.spend(len(t.messages) * entrySize) {
		return nil
	}
	m.saved[t.id] = t.clone()
	return t
}

// extend appends the messages in a repeated field to a task.
func (m *mirror) extend(t *task, holder message, num number) bool {
	for encoded := range holder.all(num) {
		if !m.spend(nodeSize) || !encoded.valid() {
			return false
		}
		t.add(encoded)
	}
	return true
}

func (m *mirror) set(t *task, num number, value message) bool {
	if t == nil || !m.spend(len(t.head)) {
		return false
	}
	t.head = t.head.without(num).put(num, value)
	return true
}

func (m *mirror) patch(action message, appends bool) bool {
	patch, mask := action.get(patchMessage), action.get(patchMask)
	if patch == nil || mask == nil {
		return true
	}
	t := m.tasks[string(action.get(patchTask))]
	if t == nil || !t.exchange {
		return false
	}
	i, found := m.find(t, patch.get(messageID))
	if !found {
		return !appends && m.extend(t, action, patchMessage)
	}
	for path := range mask.all(maskPaths) {
		if !(edit{&m.allowance, appends}).apply(t.messages[i].node(), patch, m.schema, string(path)) {
			return false
		}
	}
	return mask.valid()
}

func (m *mirror) move(action message) bool {
	source := m.touch(action.get(moveSource))
	if source == nil {
		return false
	}
	first, foundFirst := m.find(source, action.get(moveFirst))
	last, foundLast := m.find(source, action.get(moveLast))
	if !foundFirst || !foundLast || last < first || uint64(last-first+1) != action.varint(moveCount) {
		return false
	}
	target, replacements := m.insert(action.get(moveNewTask)), &task{}
	if target == nil || !m.extend(replacements, action, moveReplacements) {
		return false
	}
	for i := first; i <= last; i++ {
		encoded := source.messages[i].encoded()
		if !m.spend(nodeSize + len(encoded) + len(target.id)) {
			return false
		}
		target.add(encoded.without(messageTask).put(messageTask, []byte(target.id)))
	}
	source.messages, source.index = slices.Replace(source.messages, first, last+1, replacements.messages...), nil
	return true
}

// find returns the place of a task's first message with an id.
func (m *mirror) find(t *task, id message) (int, bool) {
	if t.index == nil {
		if !m.spend(len(t.messages) * entrySize) {
			return 0, false
		}
		t.reindex()
	}
	i, found := t.index[string(id)]
	return i, found
}

// active returns the tasks that a request carries: the root, and those of the
// subagents that an active task still waits for. Missing are the ids among them that name no task.
func (m *mirror) active() (tasks []*task, missing map[string]bool) {
	missing = map[string]bool{}
	seen := map[string]bool{m.root: true}
	for queue := []string{m.root}; len(queue) > 0; queue = queue[1:] {
		t := m.tasks[queue[0]]
		if t == nil {
			missing[queue[0]] = true
			continue
		}
		tasks = append(tasks, t)
		for _, id := range t.awaited() {
			if !seen[id] {
				seen[id], queue = true, append(queue, id)
			}
		}
	}
	return tasks, missing
}
