package proxy_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
)

// Whatever the server does and wherever it is cut, the tasks in a resume are
// those that the client holds, and the client runs no call of an attempt that was cut.
func TestMultiAgentResumesWithTheClientsTasks(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var resumes, fallbacks int
	const seeds = 60
	t.Run("seeds", func(t *testing.T) {
		for seed := range uint64(seeds) {
			story(t, fmt.Sprint(seed), func(t *testing.T) {
				s := &warpServer{t: t, random: rand.New(rand.NewPCG(seed, 5)), careless: seed%4 == 0}
				s.converse()
				mu.Lock()
				defer mu.Unlock()
				resumes, fallbacks = resumes+s.resumes, fallbacks+s.fallbacks
			})
		}
	})
	if resumes < seeds || fallbacks == 0 {
		t.Errorf("only %d resumes and %d fallbacks were checked", resumes, fallbacks)
	}
}

// warpServer answers with random actions that fit what the client holds.
type warpServer struct {
	t      *testing.T
	random *rand.Rand
	// careless allows actions that fail in the client, or that the sidecar cannot follow.
	careless bool

	mu      sync.Mutex
	streams []string // all that the client has been given, a turn each; the last is still growing
	ids     int
	sends   int // in this turn

	resumes, fallbacks int
}

// client returns a new client that has been through the conversation so far.
func (s *warpServer) client() *fakewarp.Warp {
	client := new(fakewarp.Warp)
	for i, stream := range s.streams {
		if i > 0 {
			_, _ = client.End()
		}
		client.Query("Go on.")
		if err := client.Receive(stream); err != nil {
			s.t.Error(err)
		}
	}
	return client
}

func (s *warpServer) converse() {
	r := newRig(s.t, fm.Func(s.answer))
	for range 3 {
		s.mu.Lock()
		s.streams, s.sends = append(s.streams, ""), 0
		body := s.client().Query("Go on.")
		s.mu.Unlock()
		s.stream(r, body)

		record, client := r.last(), s.client()
		answer, err := client.End()
		if strings.HasSuffix(record.decided(), "mirror_in_doubt") && s.careless {
			s.fallbacks++
			equal(s.t, "finish", answer.Finish, "")
			return
		}
		if !s.careless && (err != nil || len(client.Reports) > 0) {
			s.t.Fatalf("%v, %v after %s", err, client.Reports, record.decided())
		}
		for _, call := range answer.Calls {
			if !strings.HasPrefix(call.ID, fmt.Sprintf("send%d_", s.sends)) {
				s.t.Errorf("the client runs %s after %d sends", call.ID, s.sends)
			}
		}
		if len(client.Reports) > 0 || len(client.Messages()) == 0 {
			return
		}
	}
}

func (s *warpServer) stream(r *rig, body string) {
	resp, err := r.open(s.t.Context(), http.MethodPost, "/ai/multi-agent", body)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	buf := make([]byte, 4096)
	for err == nil {
		var n int
		n, err = resp.Body.Read(buf)
		s.mu.Lock()
		s.streams[len(s.streams)-1] += string(buf[:n])
		s.mu.Unlock()
	}
}

// answer runs after a backoff on the fake clock, so the client has read all that it was sent.
func (s *warpServer) answer(req fm.Request) fm.Turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sends++
	client := s.client()
	_, _ = client.End()
	if own := client.Resume(); s.sends > 1 {
		got, rest := fakewarp.DescribeWarpRequest(string(req.Body))
		want, _ := fakewarp.DescribeWarpRequest(own)
		equal(s.t, "tasks", got, want)
		s.resumes += strings.Count(rest, "resume_conversation")
	}

	a := &warpAttempt{warpServer: s, client: client, awake: client.Active(), touched: map[string]bool{}, stream: warpInit("conversation", "run")}
	if len(a.client.Messages()) == 0 {
		a.emit(`create_task{task{id:"root" later:"kept"}}`)
	}
	a.flush()
	for range 5 + s.random.IntN(25) {
		if a.step(); s.random.IntN(3) > 0 {
			a.flush()
		}
	}
	if a.inTransaction {
		a.emit("commit_transaction{}")
	}
	a.flush()
	turn := fm.Raw(a.stream + warpDone())
	if s.sends < 4 && s.random.IntN(5) > 0 {
		turn = turn.CutAt(s.random.IntN(len(a.stream)), pick(s, fm.Reset, fm.EOF))
	}
	return turn
}

func pick[T any](s *warpServer, from ...T) T { return from[s.random.IntN(len(from))] }

func (s *warpServer) id() string {
	s.ids++
	return fmt.Sprintf("send%d_%d", s.sends, s.ids)
}

// warpAttempt writes one stream, and follows it with a client of its own.
type warpAttempt struct {
	*warpServer
	client        *fakewarp.Warp
	stream        string
	pending       []string
	awake         []string        // the tasks that this attempt knows of
	touched       map[string]bool // the tasks whose messages it may patch
	inTransaction bool
}

func (a *warpAttempt) emit(action string) {
	a.pending = append(a.pending, action)
	_ = a.client.Receive(warpActions(action))
}

func (a *warpAttempt) flush() {
	if len(a.pending) > 0 {
		a.stream, a.pending = a.stream+warpActions(a.pending...), nil
	}
}

// content returns a message's body, and masks that suit an update and an append with it.
func (a *warpAttempt) content() (body string, updates, appends []string) {
	word := fmt.Sprintf("%q", pick(a.warpServer, " one", "two ", "é", ""))
	switch a.random.IntN(7) {
	case 0:
		return `agent_reasoning{reasoning:` + word + ` finished_duration{seconds:2}}`,
			[]string{"agent_reasoning", "agent_reasoning.finished_duration", "timestamp"}, []string{"agent_reasoning.reasoning"}
	case 1:
		return `summarization{conversation_summary{summary:` + word + ` token_count:7}}`,
			[]string{"summarization.conversation_summary.token_count", "summarization.tool_call_result_summary"}, []string{"summarization.conversation_summary.summary"}
	case 2:
		return `server_message_data:` + word + ` citations{later:"a"} citations{} timestamp{seconds:1} server_event{}`,
			[]string{"citations", "timestamp", "server_message_data", "user_query"}, []string{"server_message_data", "server_event.payload"}
	}
	return `agent_output{text:` + word + ` later:"kept"}`, []string{"agent_output", "agent_output.text", "citations", "server_message_data"}, []string{"agent_output.text"}
}

func (a *warpAttempt) step() {
	held := a.client.Messages()
	a.awake = slices.DeleteFunc(a.awake, func(id string) bool { _, exists := held[id]; return !exists })
	task := pick(a.warpServer, append(a.awake, "root")...)
	// Patches and moves keep off calls and results, whose ids begin with "call".
	plain := slices.DeleteFunc(slices.Clone(held[task]), func(id string) bool { return strings.HasPrefix(id, "call") })
	body, updates, appends := a.content()

	switch roll := a.random.IntN(24); {
	case roll < 8 && a.touched[task] && len(plain) > 0:
		action, masks := "append_to_message_content", appends
		if roll < 3 {
			action, masks = "update_task_message", updates
		}
		id := pick(a.warpServer, plain...)
		if roll == 0 && a.random.IntN(3) == 0 {
			id = a.id()
		}
		a.emit(fmt.Sprintf(`%s{task_id:%q message{id:%q %s} mask{paths:%q paths:%q}}`, action, task, id, body, pick(a.warpServer, masks...), pick(a.warpServer, masks...)))
	case roll == 8:
		sub := a.id()
		a.emit(fmt.Sprintf(`create_task{task{id:%q dependencies{parent_task_id:%q} messages{id:%q %s}}}`, sub, task, a.id(), body))
		a.emit(warpAdd(task, "call"+sub, fmt.Sprintf(`tool_call{tool_call_id:%q subagent{task_id:%q}}`, sub, sub)))
		a.awake, a.touched[sub] = append(a.awake, sub), true
	case roll == 9:
		a.emit(warpAdd("root", "call"+a.id(), fmt.Sprintf(`tool_call_result{tool_call_id:%q subagent{}}`, task)))
	case roll == 10 && a.random.IntN(2) == 0:
		a.emit(warpAdd(task, "call"+a.id(), fmt.Sprintf(`tool_call{tool_call_id:%q run_shell_command{command:"ls"}}`, a.id())))
	case roll == 11:
		a.emit(fmt.Sprintf(pick(a.warpServer, `update_task_description{task_id:%q description:%q}`,
			`update_task_server_data{task_id:%q server_data:%q}`, `update_task_summary{task_id:%q summary:%q}`), task, pick(a.warpServer, "", a.id())))
	case roll == 12 && len(plain) > 0:
		a.move(task, held[task], slices.Index(held[task], pick(a.warpServer, plain...)))
	case roll > 12 && roll < 17:
		a.transact()
	case roll == 17 && a.careless:
		a.blunder(task, cmp.Or(append(plain, "none")...))
	case roll == 18:
		a.emit(pick(a.warpServer, "show_suggestions{}", `update_task_message{task_id:"nowhere" message{}}`))
	default:
		id := a.id()
		if len(plain) > 0 && roll == 19 {
			id = pick(a.warpServer, plain...) // ids need not be unique
		}
		a.emit(warpAdd(task, id, body))
		a.touched[task] = true
	}
}

// move summarizes a run of messages into a subagent's task, which may be active or not.
func (a *warpAttempt) move(task string, ids []string, first int) {
	last := first
	for last+1 < len(ids) && slices.Index(ids, ids[last+1]) == last+1 && !strings.HasPrefix(ids[last+1], "call") && a.random.IntN(3) > 0 {
		last++
	}
	sub := a.id()
	replacement := pick(a.warpServer, "", fmt.Sprintf(`replacement_messages{id:"call%s" tool_call{tool_call_id:%q subagent{task_id:%q}}}`, sub, sub, sub))
	a.emit(fmt.Sprintf(`move_messages_to_new_task{source_task_id:%q new_task{id:%q dependencies{parent_task_id:%q} messages{id:%q}}
		first_message_id:%q last_message_id:%q expected_message_count:%d %s}`, task, sub, task, a.id(), ids[first], ids[last], last-first+1, replacement))
}

func (a *warpAttempt) transact() {
	action := "begin_transaction{}"
	if a.inTransaction {
		action = pick(a.warpServer, "commit_transaction{}", "rollback_transaction{}")
		clear(a.touched)
	}
	a.inTransaction = !a.inTransaction
	a.emit(action)
}

func (a *warpAttempt) blunder(task, message string) {
	patch := func(action, body, mask string) string {
		return fmt.Sprintf(`%s{task_id:%q message{id:%q %s} mask{paths:%q}}`, action, task, message, body, mask)
	}
	a.emit(pick(a.warpServer,
		"later{}", "start_new_conversation{}", "begin_transaction{}", "commit_transaction{}", "rollback_transaction{}",
		`create_task{task{id:"root2"}}`, `create_task{task{id:"orphan" dependencies{parent_task_id:"nowhere"}}}`, warpAdd("nowhere", "m", ""),
		patch("update_task_message", `later:"new"`, "later"), patch("update_task_message", "citations{}", "citations.later"),
		patch("append_to_message_content", "timestamp{}", "timestamp"), patch("append_to_message_content", `agent_output{text:"x"}`, "agent_output.text"),
		fmt.Sprintf(`move_messages_to_new_task{source_task_id:%q new_task{id:"moved"} first_message_id:%q last_message_id:%q expected_message_count:2}`, task, message, message)))
}
