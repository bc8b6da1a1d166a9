// Package fakeclaude plays "claude [-p PROMPT] [--resume ID]". It keeps its conversation
// where Claude Code does, and its tool count appends its argument n to count.txt. At a call to quit it exits with 0.
package fakeclaude

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"agent-sidecar/internal/testkit/fakeagent"
)

// Main plays the agent and exits, if the test binary was started as "claude".
func Main() {
	if filepath.Base(os.Args[0]) != "claude" {
		return
	}
	if err := play(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func play(args []string) error {
	// Many programs take SIGTERM for a good way to end, and the manifests must cope.
	stopped := make(chan os.Signal, 1)
	signal.Notify(stopped, syscall.SIGTERM)
	go func() {
		<-stopped
		fmt.Println("stopped by SIGTERM")
		os.Exit(0)
	}()

	prompt := "Count."
	if i := slices.Index(args, "-p"); i >= 0 {
		prompt = args[i+1]
	}
	session, resumed := fmt.Sprintf("11111111-2222-4333-8444-%012x", rand.Int64N(1<<48)), slices.Index(args, "--resume")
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
	messages = append(messages, fmt.Sprintf(`{"role":"user","content":%q}`, prompt))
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
		if call.Name == "quit" {
			return nil
		}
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
	body := `{"model":"claude-sonnet-4-5","max_tokens":64,"stream":true,"tools":[{"name":"count"}],"messages":[` + strings.Join(messages, ",") + `]}`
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
