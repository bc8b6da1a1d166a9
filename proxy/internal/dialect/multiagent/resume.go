package multiagent

import (
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// mirror rebuilds what the client holds now, or names the obstacle.
func (c *call) mirror() (*mirror, string) {
	request := message(c.Req.JSON())
	events, kept := c.journal.given()
	switch {
	case c.About.Side:
		return nil, dialect.PassiveRequest
	case !request.valid() || !request.get(requestMetadata).valid() || !request.get(requestInput).valid() || !request.get(requestInput, inputContext).valid():
		return nil, dialect.UnreadableBody
	case !kept:
		return nil, mirrorTooLarge
	case c.sent.conversation == "" || c.rootChanged:
		return nil, mirrorInDoubt
	}
	return newMirror(request, events)
}

// Resume builds the request that the client would send after the same cut.
// The settings, which hold the user's keys, are copied and never read.
func (c *call) Resume(dialect.Cut) (dialect.Resumption, string) {
	m, obstacle := c.mirror()
	if obstacle != "" {
		return dialect.Resumption{}, obstacle
	}
	var tasks message
	active, _ := m.active()
	for _, t := range active {
		tasks = tasks.put(taskContextTasks, t.encoded())
	}

	original := message(c.Req.JSON())
	res := dialect.Resumption{Method: dialect.Native, Request: c.Req.Request}
	res.Request.Body = upstream.Body{string(original.without(requestTaskContext, requestInput, requestMetadata).
		put(requestInput, resumeInput(original.get(requestInput, inputContext), time.Now())).
		put(requestMetadata, resumeMetadata(original.get(requestMetadata), c.sent.conversation)).
		put(requestTaskContext, tasks))}
	return res, ""
}

// resumeInput keeps the context, less what was attached to the original query.
func resumeInput(context message, now time.Time) message {
	stamp := message(nil).putVarint(timeSeconds, uint64(now.Unix())).putVarint(timeNanos, uint64(now.Nanosecond()))
	context = context.without(contextTime, contextShellCommands, contextSelectedText, contextImages, contextFiles).put(contextTime, stamp)
	return nest(context, inputContext).put(inputResume, nil)
}

func resumeMetadata(original message, conversation string) message {
	logging := []struct {
		key   string
		value message
	}{
		{"is_auto_resume_after_error", message(nil).putVarint(valueBool, 1)},
		{"entrypoint", nest([]byte("RESUME_CONVERSATION"), valueString)},
		{"is_autodetected_user_query", message(nil).putVarint(valueBool, 0)},
	}
	out := original.without(metadataConversation, metadataLogging, metadataForkedFrom).put(metadataConversation, []byte(conversation))
	replaced := map[string]bool{}
	for _, entry := range logging {
		replaced[entry.key] = true
		out = out.put(metadataLogging, nest([]byte(entry.key), entryKey).put(entryValue, entry.value))
	}
	for entry := range original.all(metadataLogging) {
		if !replaced[string(entry.get(entryKey))] {
			out = out.put(metadataLogging, entry)
		}
	}
	return out
}

// fitResumed fits a resumed stream's event to the client, which never saw the cut,
// and returns its actions. Creating the root again would make the client drop
// it, so of a task that the client has, only the new messages are passed on.
// It fails at a root with another id, since all that follows would be for that one.
func (c *call) fitResumed(ev *dialect.Event, event, actions message) (_ message, ok bool) {
	var out message
	changed := false
	for f := range actions.fields {
		created := f.body.get(actionCreateTask, createdTask)
		if f.num != actionsList || created == nil {
			out = out.add(f)
			continue
		}
		switch t := c.held.tasks[string(created.get(taskID))]; {
		case t != nil:
			out, changed = out.put(actionsList, nest(c.held.addMissing(t, created), actionAddMessages)), true
		case len(created.get(taskDependencies, dependencyParent)) == 0:
			c.rootChanged = true
			return nil, false
		default:
			out = out.add(f)
		}
	}
	if !changed {
		return actions, true
	}
	adopted := event.without(eventActions).put(eventActions, out)
	c.journal.replace(event, adopted)
	ev.Raw = string(appendEvent(nil, adopted))
	return out, true
}

// addMissing returns the action that adds to a task the messages which only its copy has.
func (m *mirror) addMissing(t *task, copied message) message {
	action := nest([]byte(t.id), targetTask)
	for encoded := range copied.all(taskMessages) {
		if _, held := m.find(t, encoded.get(messageID)); !held {
			action = action.put(targetValue, encoded)
		}
	}
	return action
}
