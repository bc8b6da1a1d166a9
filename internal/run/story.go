package run

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/proxy"
)

// maxAwaited bounds the steps of a conversation whose results are looked for.
const maxAwaited = 64

// A Story is what was said in a run, by turns and steps. Its texts are as they were stored. The zero value is ready for [Load].
type Story struct {
	// Room is how many bytes of results it may hold, or 0 for all.
	Room int
	// Recorded is whether the journal has any of the conversation.
	Recorded bool
	// Turns has each by its number, and First and Last are the agent's own: where some declare tools, not those that only ask for a title or the like.
	Turns       map[int]*Turn
	First, Last *Turn

	told     map[*PastStep]*Told
	pod      toldPod
	excerpts excerpts
	// awaited has each conversation's steps that lack a result, oldest first.
	awaited map[string][]*PastStep
}

// A Turn has what was asked, and the answer that ended it. Either may be empty.
type Turn struct {
	Conversation   string
	Prompt, Answer string
	// tools is whether any of its requests declared them.
	tools bool
}

// Told is the part of a story that belongs to a step.
type Told struct {
	// Words are the model's. Results are in the order of the calls, and nil where none was seen.
	Words   string
	Results []*Excerpt
	// Compacted is whether the agent replaced its history by a shorter one just before the step.
	Compacted bool
}

// toldPod holds what is numbered within one process.
type toldPod struct {
	messages []toldMessage
	calls    map[int]*toldCall
	// lengths counts the messages of each conversation's latest request.
	lengths map[string]int
}

type toldMessage struct {
	prompt  string
	results []toldResult
}

type toldResult struct {
	id, name string
	*Excerpt
}

type toldCall struct {
	Told
	request *Request
	turn    *Turn
	length  int
}

// Of returns what is known of a step.
func (s *Story) Of(step *PastStep) Told { return *cmp.Or(s.told[step], new(Told)) }

// Observe takes in the event that h has just folded.
func (s *Story) Observe(h *History, e Event) {
	if s.Turns == nil {
		s.Turns, s.told, s.awaited = map[int]*Turn{}, map[*PastStep]*Told{}, map[string][]*PastStep{}
	}
	p := &s.pod
	if e.Start != nil || p.calls == nil {
		if *p = (toldPod{calls: map[int]*toldCall{}, lengths: map[string]int{}}); !h.Unheard {
			clear(s.awaited)
		}
	}
	switch {
	case e.Request != nil:
		s.requested(h, e.Request)
	case e.Message != nil:
		// Numbers may be missing, but a damaged one must not cost memory.
		if lost := e.Message.Number - 1 - len(p.messages); lost >= 0 && lost < maxIndexed {
			p.messages = append(append(p.messages, make([]toldMessage, lost)...), s.read(e.Message))
		}
	case e.Sent != nil && p.calls[e.Sent.Call] != nil:
		s.sent(p.calls[e.Sent.Call], e.Sent)
	case e.Reply != nil && p.calls[e.Reply.Call] != nil:
		p.calls[e.Reply.Call].Words = e.Reply.Text
	case e.Answer != nil && p.calls[e.Answer.Call] != nil:
		if call := p.calls[e.Answer.Call]; (e.Answer.TurnOver || e.Answer.CutShort) && call.speaks() {
			call.turn.Answer += call.Words
		}
	case e.Release != nil:
		s.released(h.Step(e.Release.Step))
	case e.Effect != nil:
		s.released(h.Step(e.Effect.Step))
	}
}

// read keeps what a story needs, and no part of the JSON that would keep all of that in memory.
func (s *Story) read(message *Message) (m toldMessage) {
	contents := proxy.ReadMessage(string(message.JSON))
	if contents.User {
		m.prompt = strings.Clone(promptIn(contents.Texts))
	}
	for _, r := range contents.Results {
		m.results = append(m.results, toldResult{strings.Clone(r.ID), strings.Clone(r.Name), s.excerpts.add(r.Content, s.Room)})
	}
	return m
}

func (s *Story) requested(h *History, r *Request) {
	parent, _, _ := strings.Cut(r.Conversation, "/")
	i := h.Turns.find(parent)
	if i < 0 {
		return
	}
	number := h.Turns.Open[i].Number
	turn := cmp.Or(s.Turns[number], &Turn{Conversation: parent})
	if s.Turns[number], s.pod.calls[r.Call] = turn, (&toldCall{request: r, turn: turn}); r.Conversation != parent {
		return
	}
	if r.Tools && !turn.tools {
		*turn = Turn{Conversation: parent, tools: true}
	}
	if s.First == nil || turn.tools && !s.First.tools {
		s.First = turn
	}
	if turn.tools == s.First.tools {
		s.Last = turn
	}
}

// speaks reports whether the call's prompt and answer are its turn's.
func (c *toldCall) speaks() bool {
	return c.request.Conversation == c.turn.Conversation && (c.request.Tools || !c.turn.tools || !c.request.Prompt)
}

func (s *Story) released(step *PastStep) {
	if step == nil || s.pod.calls[step.Call] == nil {
		return
	}
	told, awaited := &s.pod.calls[step.Call].Told, s.awaited[step.Conversation]
	told.Results, s.told[step] = make([]*Excerpt, len(step.Tools)), told
	s.awaited[step.Conversation] = append(awaited[max(len(awaited)+1-maxAwaited, 0):], step)
}

func (s *Story) sent(call *toldCall, sent *Sent) {
	s.Recorded = true
	p, name, numbers := &s.pod, call.request.Conversation, sent.numbers(len(s.pod.messages))
	call.length = sent.Keep + len(numbers)
	base := p.calls[sent.Base]
	goesOn := sent.Previous+sent.Stored != "" || base != nil && base.length == sent.Keep
	call.Compacted, p.lengths[name] = !goesOn && !call.request.Prompt && call.length < p.lengths[name], call.length

	// Backwards, so that where ids repeat or are absent the last result goes to the last call.
	for _, n := range slices.Backward(numbers) {
		m := &p.messages[n-1]
		for _, result := range slices.Backward(m.results) {
			s.place(name, result)
		}
		if call.turn.Prompt == "" && call.speaks() {
			call.turn.Prompt = m.prompt
		}
	}
	if call.turn.Prompt == "" && base != nil && call.speaks() {
		call.turn.Prompt = base.turn.Prompt // it was asked before
	}
	s.awaited[name] = slices.DeleteFunc(s.awaited[name], func(step *PastStep) bool { return !slices.Contains(s.told[step].Results, nil) })
}

func (s *Story) place(conversation string, r toldResult) {
	for _, step := range slices.Backward(s.awaited[conversation]) {
		results := s.told[step].Results
		for i, call := range slices.Backward(step.Tools[:min(len(step.Tools), len(results))]) {
			if results[i] == nil && (call.ID != "" && call.ID == r.id || (call.ID == "" || r.id == "") && call.Name == r.name) {
				results[i] = r.Excerpt
				return
			}
		}
	}
}

var openingTag = regexp.MustCompile(`^\s*<([\w-]+)[^<>]*>`)

// promptIn leaves out the context that agents add to a prompt, as blocks that are each one element. If there is nothing else, it keeps the last.
func promptIn(texts []string) string {
	own := slices.DeleteFunc(slices.Clone(texts), func(text string) bool {
		tag := openingTag.FindStringSubmatch(text)
		return tag != nil && strings.HasSuffix(strings.TrimSpace(text), "</"+tag[1]+">")
	})
	if len(own) == 0 {
		own = texts[max(len(texts)-1, 0):]
	}
	return strings.Join(own, "\n\n")
}
