package fakewarp

import (
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

func hasID(id string) func(pb) bool { return func(m pb) bool { return m.str("id") == id } }

func (w *Warp) task(id string) (pb, error) {
	if i := slices.IndexFunc(w.tasks, hasID(id)); i >= 0 {
		return w.tasks[i], nil
	}
	return pb{}, errors.New("no task " + id)
}

// save returns a task, having copied it if a rollback is to restore it.
func (w *Warp) save(id string) (pb, error) {
	task, err := w.task(id)
	if _, done := w.saved[id]; err == nil && w.saved != nil && !done {
		w.saved[id] = task.clone()
	}
	return task, err
}

func (w *Warp) remove(id string) { w.tasks = slices.DeleteFunc(w.tasks, hasID(id)) }

func (w *Warp) apply(action pb) error {
	kind := action.kind()
	if kind == "" {
		return nil
	}
	body := action.sub(kind)
	switch kind {
	case "create_task":
		return w.create(body.sub("task").clone())
	case "add_messages_to_task":
		task, err := w.save(body.str("task_id"))
		if err == nil {
			w.exchanges[task.str("id")] = true
			task.setList("messages", append(task.list("messages"), w.note(body.list("messages"))...))
		}
		return err
	case "update_task_message", "append_to_message_content":
		return w.patch(body, kind == "append_to_message_content")
	case "update_task_description":
		task, err := w.save(body.str("task_id"))
		if err == nil {
			task.setStr("description", body.str("description"))
		}
		return err
	case "update_task_server_data":
		task, err := w.task(body.str("task_id"))
		if err == nil {
			task.setStr("server_data", body.str("server_data"))
		}
		return err
	case "move_messages_to_new_task":
		return w.move(body)
	case "begin_transaction", "commit_transaction", "rollback_transaction":
		w.transact(kind)
	case "start_new_conversation":
		w.tasks, w.root, w.conversation, w.saved = nil, "", "", nil
	}
	return nil
}

// note marks messages as this stream's.
func (w *Warp) note(messages []pb) []pb {
	for _, message := range messages {
		w.added[message.str("id")] = true
	}
	return messages
}

func (w *Warp) transact(kind string) {
	switch open := w.saved != nil; {
	case open == (kind == "begin_transaction"):
		w.report(kind + " out of turn")
		return
	case !open:
		w.saved = map[string]pb{}
		return
	}
	for id, copied := range w.saved {
		switch i := slices.IndexFunc(w.tasks, hasID(id)); {
		case kind == "commit_transaction" || i < 0:
		case copied.Message == nil:
			w.remove(id)
		default:
			w.tasks[i] = copied
		}
	}
	w.saved = nil
}

func (w *Warp) create(task pb) error {
	id, parent := task.str("id"), task.sub("dependencies").str("parent_task_id")
	switch _, err := w.task(parent); {
	case parent == "" && w.root != "":
		w.remove(w.root)
		return errors.New("a second root")
	case parent == "":
		w.root = id
	case err != nil:
		return err
	}
	w.remove(id)
	w.tasks, w.exchanges[id] = append(w.tasks, task), true
	w.note(task.list("messages"))
	if w.saved != nil {
		w.saved[id] = pb{}
	}
	return nil
}

func (w *Warp) move(action pb) error {
	source, err := w.save(action.str("source_task_id"))
	if err != nil {
		return err
	}
	messages := source.list("messages")
	first := slices.IndexFunc(messages, hasID(action.str("first_message_id")))
	end := slices.IndexFunc(messages, hasID(action.str("last_message_id"))) + 1
	if first < 0 || end <= first || int64(end-first) != action.Get(action.field("expected_message_count")).Int() {
		return errors.New("no such range")
	}
	target := action.sub("new_task").clone()
	for _, message := range messages[first:end] {
		message.setStr("task_id", target.str("id"))
	}
	target.setList("messages", append(w.note(target.list("messages")), messages[first:end]...))
	source.setList("messages", slices.Concat(messages[:first], w.note(action.list("replacement_messages")), messages[end:]))
	w.remove(target.str("id"))
	w.tasks = append(w.tasks, target)
	return nil
}

func (w *Warp) patch(action pb, appends bool) error {
	if !action.has("message") || !action.has("mask") {
		return nil
	}
	task, err := w.task(action.str("task_id"))
	if err != nil || !w.exchanges[task.str("id")] {
		return errors.New("no exchange on the task " + action.str("task_id"))
	}
	patch, messages := action.sub("message"), task.list("messages")
	i := slices.IndexFunc(messages, hasID(patch.str("id")))
	switch {
	case i < 0 && appends:
		return errors.New("no message " + patch.str("id"))
	case i < 0:
		task.setList("messages", append(messages, w.note([]pb{patch})...))
		return nil
	}
	messages[i] = messages[i].clone() // a mask that fails changes nothing
	paths := action.sub("mask").Get(action.sub("mask").field("paths")).List()
	for p := range paths.Len() {
		if err := mask(messages[i], patch.clone(), strings.Split(paths.Get(p).String(), "."), appends); err != nil {
			return err
		}
	}
	task.setList("messages", messages)
	return nil
}

func mask(target, patch pb, path []string, appends bool) error {
	name := path[0]
	field := target.field(name)
	switch leaf := len(path) == 1; {
	case field == nil:
	case leaf && appends && (field.Kind() != protoreflect.StringKind || field.IsList()):
		return errors.New(name + " is no string")
	case leaf && appends:
		target.setStr(name, target.str(name)+patch.str(name))
	case leaf && patch.has(name):
		target.Set(field, patch.Get(field))
	case leaf:
		target.Set(field, target.NewField(field))
	case field.Message() == nil:
		return errors.New(name + " is no message")
	case field.IsList():
		targets, patches := target.list(name), patch.list(name)
		if len(targets) != len(patches) {
			return errors.New("the lengths of " + name + " differ")
		}
		for i := range targets {
			if err := mask(targets[i], patches[i], path[1:], appends); err != nil {
				return err
			}
		}
	default:
		return mask(target.mutable(name), patch.sub(name), path[1:], appends)
	}
	return nil
}
