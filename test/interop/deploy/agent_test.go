//go:build interop

package deploy_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const modelKey = "dummy-key"

// standInAgent plays "claude -p PROMPT [--resume ID]". It keeps its conversation
// where Claude Code does, and its one tool appends a line to count.txt.
func standInAgent(args []string) error {
	// Many programs take SIGTERM for a good way to end, and the manifests must cope.
	stopped := make(chan os.Signal, 1)
	signal.Notify(stopped, syscall.SIGTERM)
	go func() {
		<-stopped
		fmt.Println("stopped by SIGTERM")
		os.Exit(0)
	}()

	session, resumed := "11111111-2222-4333-8444-555555555555", slices.Index(args, "--resume")
	if resumed >= 0 {
		session = args[resumed+1]
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	transcript := filepath.Join(os.Getenv("HOME"), ".claude/projects", regexp.MustCompile(`[^a-zA-Z0-9]`).ReplaceAllString(dir, "-"), session+".jsonl")
	var messages []string
	if resumed >= 0 {
		saved, err := os.ReadFile(transcript)
		if err != nil {
			return fmt.Errorf("no conversation to continue: %w", err)
		}
		messages = strings.Split(strings.TrimSpace(string(saved)), "\n")
	}
	messages = append(messages, fmt.Sprintf(`{"role":"user","content":%q}`, args[1]))
	for {
		if err := errors.Join(os.MkdirAll(filepath.Dir(transcript), 0o700), os.WriteFile(transcript, []byte(strings.Join(messages, "\n")+"\n"), 0o600)); err != nil {
			return err
		}
		answer, err := ask(session, messages)
		if err != nil {
			return err
		}
		if len(answer.Calls) == 0 {
			// No model request follows, so no step checkpoint can hold this.
			return os.WriteFile("answer.txt", []byte(answer.Text), 0o600)
		}
		call := answer.Calls[0]
		count, _ := os.ReadFile("count.txt") // absent at first
		if err := os.WriteFile("count.txt", append(count, strings.Trim(call.Arguments, `{"n:}`)+"\n"...), 0o600); err != nil {
			return err
		}
		messages = append(messages,
			fmt.Sprintf(`{"role":"assistant","content":[{"type":"tool_use","id":%q,"name":"count","input":%s}]}`, call.ID, call.Arguments),
			fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":"ok"}]}`, call.ID))
	}
}

func ask(session string, messages []string) (fakeagent.Answer, error) {
	protocol := fakeagent.Anthropic()
	body := `{"model":"m","max_tokens":64,"stream":true,"tools":[{"name":"count"}],"messages":[` + strings.Join(messages, ",") + `]}`
	req, err := http.NewRequest(http.MethodPost, os.Getenv("ANTHROPIC_BASE_URL")+protocol.Path, strings.NewReader(body))
	if err != nil {
		return fakeagent.Answer{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("X-Claude-Code-Session-Id", session)
	req.Header.Set("X-Api-Key", os.Getenv("ANTHROPIC_API_KEY"))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fakeagent.Answer{}, err
	}
	defer resp.Body.Close()
	stream, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return fakeagent.Answer{}, errors.Join(err, fmt.Errorf("%s: %s", resp.Status, stream))
	}
	return protocol.Read(string(stream))
}

// counter is a model that has its agent count to six, one tool step a number.
type counter struct {
	t       *testing.T
	url     string
	pauseAt atomic.Int64 // the number of steps after which it does not answer
	paused  atomic.Bool
}

const sixSteps = "1\n2\n3\n4\n5\n6\n"

func startCounter(t *testing.T) *counter {
	c := &counter{t: t}
	c.url = sidecartest.Upstream(t, fakemodel.Func(func(req fakemodel.Request) fakemodel.Turn {
		switch steps := req.Steps(); {
		case req.Header.Get("X-Api-Key") != modelKey:
			return fakemodel.Refuse(http.StatusUnauthorized)
		case int64(steps) == c.pauseAt.Load():
			c.paused.Store(true)
			return fakemodel.Say("Never sent.").After(time.Hour)
		case steps < 6:
			return fakemodel.Call("count", fmt.Sprintf(`{"n":%d}`, steps+1))
		}
		return fakemodel.Say("Done.")
	})).URL
	return c
}

// work starts the agent, and returns once so many steps of the task are done and stored.
func (c *counter) work(n *node, agent process, steps int64) {
	c.t.Helper()
	c.pauseAt.Store(steps)
	c.paused.Store(false)
	n.startAgent(agent)
	eventually(c.t, fmt.Sprint("step ", steps), c.paused.Load)
	n.waitSaved()
	c.pauseAt.Store(-1)
}
