package fakemodel

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// multiagent plays Warp's server. Each answer is one transaction that opens
// with the echo of its input, and a tool call is the shell command "NAME ARGUMENTS".
type multiagent struct {
	req                *Request
	conversation, root string
	echoes             []string // message bodies
	unanswered         []string // the ids of tool calls
}

func multiagentEncoder(req *Request) encoder {
	if !strings.HasSuffix(req.Path, "/multi-agent") && !strings.HasSuffix(req.Path, "/passive-suggestions") {
		return nil
	}
	body := string(req.Body)
	req.Model, req.Stream = pbGet(body, 3, 1, 1), true
	m := &multiagent{req: req, conversation: cmp.Or(pbGet(body, 4, 1), "conversation_"+itoa(req.Number))}
	for _, task := range pbAll(pbGet(body, 1), 1) {
		if pbGet(task, 3, 1) == "" {
			m.root = pbGet(task, 1)
			for _, message := range pbAll(task, 5) {
				m.remember(message)
			}
		}
	}
	for _, input := range pbAll(pbGet(body, 2, 6), 1) {
		echo := pb(5, pbGet(input, 2))
		if query := pbAll(input, 1); query != nil {
			echo = pb(2, query[0])
		}
		m.echoes = append(m.echoes, echo)
		m.remember(echo)
	}
	if pbAll(pbGet(body, 2), 7) != nil { // a resume
		for _, id := range m.unanswered {
			m.echoes = append(m.echoes, pb(5, pb(1, id), pb(14)))
		}
		m.echoes = append(m.echoes, pb(9, pb(3)))
	}
	return m
}

// remember adds a message of the root task to the request's history.
func (m *multiagent) remember(message string) {
	history := &m.req.Messages
	if query := pbAll(message, 2); query != nil {
		*history = append(*history, Message{Role: "user", Text: pbGet(query[0], 1)})
	}
	if said := pbGet(message, 3, 1); said != "" {
		if n := len(*history); n == 0 || (*history)[n-1].Role != "assistant" {
			*history = append(*history, Message{Role: "assistant"})
		}
		(*history)[len(*history)-1].Text += said
	}
	if id := pbGet(message, 4, 1); id != "" {
		m.unanswered = append(m.unanswered, id)
	}
	if id := pbGet(message, 5, 1); id != "" {
		m.unanswered = slices.DeleteFunc(m.unanswered, func(other string) bool { return other == id })
		if cancelled := pbAll(pbGet(message, 5), 14) != nil; !cancelled {
			*history = append(*history, Message{Role: "user", Results: []string{id}})
		}
	}
}

func (m *multiagent) open(int) string {
	events := pbEvent(pb(1, pb(1, m.conversation), pb(2, "request_"+itoa(m.req.Number)), pb(3, "run_of_"+m.conversation))) + pbAction(9)
	if m.root == "" {
		m.root = "task_" + itoa(m.req.Number)
		events += pbAction(1, pb(1, pb(1, m.root)))
	}
	for i, echo := range m.echoes {
		events += m.add("input_"+itoa(m.req.Number)+"_"+itoa(i), echo)
	}
	return events
}

func (m *multiagent) add(id, body string) string {
	return pbAction(3, pb(1, m.root), pb(2, pb(1, id), pb(11, m.root), body))
}

// piece returns a message's id, a body that holds the text, and the mask for that text.
func (m *multiagent) piece(b block, text string) (id, body, mask string) {
	id = "message_" + itoa(m.req.Number) + "_" + itoa(b.index)
	switch b.kind {
	case thinking:
		return id, pb(15, pb(1, text)), "agent_reasoning.reasoning"
	case toolCall:
		return id, pb(4, pb(1, b.id), pb(2, pb(1, text))), "tool_call.run_shell_command.command"
	}
	return id, pb(3, pb(1, text)), "agent_output.text"
}

func (m *multiagent) start(b block) string {
	first := ""
	if b.kind == toolCall {
		first = b.name + " "
	}
	id, body, _ := m.piece(b, first)
	return m.add(id, body)
}

func (m *multiagent) delta(b block, piece string) string {
	id, body, mask := m.piece(b, piece)
	return pbAction(5, pb(1, pb(1, id), body), pb(2, pb(1, mask)), pb(3, m.root))
}

func (*multiagent) stop(block) string { return "" }

func (*multiagent) finish(o outcome) []string {
	reason := pb(2)
	if o.maxTokens {
		reason = pb(3)
	}
	return []string{pbAction(10), pbEvent(pb(3, reason))}
}

// whole is never called: the protocol only streams.
func (*multiagent) whole(outcome) string { return "" }

func (*multiagent) ping() string { return ": keep-alive\n\n" }

func (*multiagent) overload() string { return pbEvent(pb(3, pb(6))) }

func (*multiagent) refusal(status int) string {
	return `{"error":` + quote(cmp.Or(http.StatusText(status), "Overloaded")) + `}`
}

// pb encodes a string or message field.
func pb(num protowire.Number, content ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, num, protowire.BytesType), strings.Join(content, "")))
}

func pbEvent(event string) string {
	return data(`"` + base64.URLEncoding.EncodeToString([]byte(event)) + `"`)
}

func pbAction(num protowire.Number, content ...string) string {
	return pbEvent(pb(2, pb(1, pb(num, content...))))
}

// pbAll returns the values of a string or message field.
func pbAll(message string, want protowire.Number) []string {
	var values []string
	for rest := []byte(message); len(rest) > 0; {
		num, typ, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		if num == want && typ == protowire.BytesType {
			value, _ := protowire.ConsumeString(rest[protowire.SizeTag(num):])
			values = append(values, value)
		}
		rest = rest[size:]
	}
	return values
}

// pbGet follows a path of field numbers, and returns "" if one is absent.
func pbGet(message string, path ...protowire.Number) string {
	for _, num := range path {
		message = strings.Join(pbAll(message, num), "")
	}
	return message
}
