package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
)

var keepsAll = Options{Arguments: ArgumentsAlways}

func userSays(text string) string { return fmt.Sprintf(`{"role":"user","content":%q}`, text) }

// converse plays one step of a talk whose messages are real, and sends its result.
func (p *pod) converse(c *talk, result string) {
	p.t.Helper()
	id := fmt.Sprint("call_", read(p.Recorder, func(s *State) int { return s.LastStep + 1 }))
	c.words = "Now " + id
	p.must(p.answer(c, result, proxy.ToolCall{ID: id, Name: "Bash", Arguments: `{"command":"do ` + id + `"}`}))
	c.messages = append(c.messages, fmt.Sprintf(`{"role":"assistant","content":[{"type":"tool_use","id":%q}]}`, id),
		fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":%q}]}`, id, result))
	p.must(p.ask(c))
	time.Sleep(time.Second)
}

func (p *pod) prompt(session, subagent, text string) *talk {
	p.t.Helper()
	c := newTalk(session, subagent, text)
	c.messages = []string{userSays(text)}
	p.must(p.ask(c))
	return c
}

func (p *pod) story() (*Story, *History) {
	p.t.Helper()
	time.Sleep(time.Second)
	s := new(Story)
	h, err := Load(p.t.Context(), p.bucket, new(price.List), s)
	p.must(err)
	return s, h
}

func (p *pod) wantReplay(step int, messages []string) (r Replay) {
	p.t.Helper()
	p.must(json.Unmarshal(p.conversation, &r))
	if got := fmt.Sprintf("%s", r.Messages); r.Step != step || messages != nil && got != fmt.Sprint(messages) {
		p.t.Errorf("got step %d and %s, want step %d and %s", r.Step, got, step, messages)
	}
	return r
}

func TestTheJournalGrowsWithTheConversationAndNotWithItsSquare(t *testing.T) {
	for name, edit := range map[string]func([]string) []string{
		"it grows":          func(all []string) []string { return all },
		"its window slides": func(all []string) []string { return slices.Concat(all[:1], all[max(len(all)-100, 1):]) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, keepsAll, func(p *pod) {
				twins := []*talk{p.prompt("", "", "Do it."), p.prompt("", "", "Do it.")}
				for n := range 100 {
					c := twins[n%2]
					c.messages = append(edit(c.messages), userSays("Go on."))
					p.converse(c, fmt.Sprint("result ", n))
					p.save()
				}
				var messages, ranges int
				_, err := Load(p.t.Context(), p.bucket, new(price.List), observe(func(e Event) {
					if e.Message != nil {
						messages++
					} else if e.Sent != nil && name == "it grows" {
						ranges = max(ranges, len(e.Sent.Then))
					}
				}))
				if p.must(err); messages != 2+2*100 || ranges > 2 {
					t.Errorf("%d messages were stored, and a request took %d ranges", messages, ranges)
				}
				p.next(keepsAll).wantReplay(100, twins[1].messages)
			})
		})
	}
}

type observe func(Event)

func (o observe) Observe(_ *History, e Event) { o(e) }

func TestTheConversationCostsNoWriteAndIsInNoSummary(t *testing.T) {
	writes := map[bool]int{}
	for _, on := range []bool{false, true} {
		inBubble(t, Options{Arguments: ArgumentsAlways, Conversation: &on}, func(p *pod) {
			time.Sleep(time.Second)
			c := p.prompt("main", "", "a private task")
			time.Sleep(time.Second) // the model thinks
			for range 20 {
				p.converse(c, "a private result")
				p.save()
			}
			p.must(p.say(c))
			story, _ := p.story()
			summary, _ := p.summarize()
			ids, _ := p.ListJournal(t.Context())
			if writes[on] = len(ids); strings.Contains(p.text(), "private") != on || story.Recorded != on || strings.Contains(string(summary), "private") {
				t.Errorf("with the conversation %t, the journal is %s", on, p.text())
			}
		})
	}
	if writes[true] != writes[false] {
		t.Errorf("writes, by whether the conversation is kept: %v", writes)
	}
}

func TestTheConversationIsKeptOnlyWhereTheArgumentsAre(t *testing.T) {
	for _, arguments := range []Arguments{ArgumentsWithTranscript, ArgumentsNever} {
		inBubble(t, Options{Arguments: arguments}, func(p *pod) {
			p.converse(p.prompt("main", "", "a private task"), "a private result")
			p.save()
			if p = p.next(Options{Arguments: arguments}); strings.Contains(p.text(), "private") || strings.Contains(p.text(), "Now call") || p.conversation != nil {
				t.Errorf("the journal is %s", p.text())
			}
		})
	}
}

func TestAReplayEndsWithTheRestoredStep(t *testing.T) {
	inBubble(t, keepsAll, func(p *pod) {
		c := p.prompt("main", "", "Do it.")
		p.converse(c, "one")
		p.save()
		saved := slices.Clone(c.messages)
		p.converse(c, "two")
		p = p.next(keepsAll)
		p.wantReplay(1, saved)

		// The next pod dies before a step, and the one after it within a tool that is itself an agent.
		c.messages = saved
		p.must(p.ask(c))
		p = p.next(keepsAll)
		p.wantReplay(1, saved)
		p.must(p.ask(c))
		p.converse(c, "three")
		p.must(p.answer(c, "", proxy.ToolCall{ID: "delegate", Name: "ask_expert"}))
		p.converse(p.prompt("", "", "Be an expert."), "five")
		p.save()
		p = p.next(keepsAll)
		p.wantReplay(3, c.messages)
		p.wantNote("are done", `Step 5: Bash {"command":"do call_5"}`)
	})
}

func TestAReplaySaysWhereItIsNotExact(t *testing.T) {
	inBubble(t, keepsAll, func(p *pod) {
		c := p.prompt("main", "", "Do it.")
		c.messages[0] = `{"role":"user","content":[{"type":"text","text":"Do it.","cache_control":{"type":"ephemeral"}},{"cachePoint":{}}]}`
		p.converse(c, "fine")
		p.save()
		p = p.next(keepsAll)
		if r := p.wantReplay(1, slices.Concat([]string{`{"role":"user","content":[{"type":"text","text":"Do it."}]}`}, c.messages[1:])); r.Masked || r.Cut {
			t.Errorf("got %+v", r)
		}
		p.must(p.ask(c))
		p.converse(c, "SECRET_KEY = 'n3Vb7Qe1Ty5u'")
		p.converse(c, "first"+strings.Repeat("<", maxMessage/2)+"last")
		p.save()
		p = p.next(keepsAll)
		if r := p.wantReplay(3, nil); !r.Masked || !r.Cut || strings.Contains(p.text(), "n3Vb7") || !strings.Contains(string(r.Messages[6]), "last") {
			t.Errorf("got %.1000s", p.conversation)
		}
	})
}

func TestMessagesLeaveRoomForStepsWhileTheStoreIsDown(t *testing.T) {
	inBubble(t, keepsAll, func(p *pod) {
		c := p.prompt("main", "", "Do it.")
		time.Sleep(time.Second)
		p.setFate(func() (bool, error) { return false, errors.New("down") })
		for n := range 18 {
			c.messages = append(c.messages, fmt.Sprintf(`{"role":"user","content":[{"type":"image","source":{"data":"%d%s"}}]}`, n, strings.Repeat("A", 1_000_000)))
		}
		p.converse(c, "seen")
		p.setFate(nil)
		time.Sleep(time.Minute)
		p.converse(c, "back")
		p.must(p.ask(c))
		time.Sleep(time.Second)
		p.save()
		ids, _ := p.ListJournal(t.Context())
		for _, id := range ids {
			if object, _ := p.ReadJournal(t.Context(), id); len(object) > 4<<20 {
				t.Errorf("an object has %d bytes", len(object))
			}
		}
		if h := p.history(); h.Damage() != "" || len(h.Steps) != 2 {
			t.Errorf("%d steps: %s", len(h.Steps), h.Damage())
		}
		if r := p.next(keepsAll).wantReplay(2, nil); len(r.Messages) != len(c.messages) {
			t.Errorf("%d of %d messages", len(r.Messages), len(c.messages))
		}
	})
}

func TestAStoryHasItsTurnsSubagentsAndCompactions(t *testing.T) {
	inBubble(t, keepsAll, func(p *pod) {
		c := newTalk("main", "", "Fix it.")
		c.messages = []string{userSays("The project's rules"), `{"role":"user","content":[{"type":"text","text":"<reminder>x</reminder>\n"},{"type":"text","text":"Fix it."}]}`}
		p.must(p.ask(c))
		p.converse(c, "one")
		sub := p.prompt("main", "helper", "Look around.")
		p.converse(sub, "two")
		sub.words = "I looked."
		p.must(p.say(sub))
		c.messages = []string{userSays("A summary")}
		p.converse(c, "three")
		p.converse(c, "four")
		c.words = "Fixed."
		p.must(p.say(c))
		c.messages = append(c.messages, `{"role":"assistant","content":"Fixed."}`, userSays("Thanks."))
		p.must(p.ask(c))
		c.words = "Welcome."
		p.must(p.say(c))

		s, h := p.story()
		got := fmt.Sprint(*s.Turns[1], *s.Last, len(s.Turns))
		for _, step := range h.Steps {
			told := s.Of(step)
			got += fmt.Sprintf("; %s, %s, %t", told.Words, told.Results[0].head, told.Compacted)
		}
		if want := "{main Fix it. Fixed. true} {main Thanks. Welcome. true} 2; Now call_1, one, false; Now call_2, two, false; Now call_3, three, false; Now call_4, four, true"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestARequestForATitleIsNotTheTask(t *testing.T) {
	for _, order := range []string{"title named task", "title task named", "task title named", "task title step named"} {
		inBubble(t, keepsAll, func(p *pod) {
			var c *talk
			title := newTalk("main", "", "Name this.")
			title.request.DeclaresTools, title.messages, title.words = false, []string{userSays("Name this.")}, "A title"
			for move := range strings.FieldsSeq(order + " step") {
				switch time.Sleep(time.Second); move {
				case "title":
					p.must(p.ask(title))
				case "named":
					p.must(p.say(title))
				case "task":
					c = p.prompt("main", "", "Fix it.")
				case "step":
					p.converse(c, "ok")
				}
			}
			c.words = "Fixed."
			p.must(p.say(c))
			if s, _ := p.story(); s.First.Prompt != "Fix it." || s.Last.Prompt != "Fix it." || s.Last.Answer != "Fixed." {
				t.Errorf("%s: the first turn is %v, and the last %v", order, s.First, s.Last)
			}
		})
	}
}
