//go:build interop

package death_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
)

const task, words = "Do job %d.", "Next."

func transcriptFile(conversation int) string { return fmt.Sprint("transcript-", conversation) }

// markerFile exists while a tool runs.
func markerFile(conversation int) string { return fmt.Sprint("half-done-", conversation) }

func stepFile(conversation, step int) string { return fmt.Sprintf("result-%d-%d", conversation, step) }

func stepContent(conversation, step int) string {
	return strings.Repeat(fmt.Sprintln(conversation, step), 500)
}

// Each request's trace id names the steps that it brings, and a generation keeps the id of the request that caused it.
const traceFormat = "dead%014x%014x"

func parseTrace(id string) (conversation, steps int, ok bool) {
	_, err := fmt.Sscanf(id, traceFormat, &conversation, &steps)
	return conversation, steps, err == nil
}

// converse plays one conversation, from its transcript, until it is killed or its sidecar is.
func (p *pod) converse(ctx context.Context, conversation int, random *mathrand.Rand) {
	results := strings.Fields(p.files[transcriptFile(conversation)])[:p.startedWith[conversation]]
	for {
		answer, err := p.ask(ctx, conversation, results)
		if err != nil {
			// An agent may outlive its sidecar by a moment, and no more.
			if sleep(ctx, 10*time.Second) {
				p.t.Errorf("conversation %d: %v", conversation, err)
			}
			return
		}
		p.ledger.received(traceID(conversation, len(results)), answer.Calls[0].ID)
		p.answered[conversation].Store(int64(len(results)))
		results = append(results, answer.Calls[0].ID)
		takes := upTo(random, 100*time.Millisecond)
		if random.IntN(12) == 0 {
			takes = time.Hour
		}
		if err := p.runTool(ctx, conversation, results, takes); err != nil {
			if ctx.Err() == nil {
				p.t.Error(err)
			}
			return
		}
	}
}

func (p *pod) runTool(ctx context.Context, conversation int, results []string, takes time.Duration) error {
	write := func(name, content string) error {
		return os.WriteFile(filepath.Join(p.workspace, name), []byte(content), 0o600)
	}
	name, content := stepFile(conversation, len(results)), stepContent(conversation, len(results))
	if err := errors.Join(write(markerFile(conversation), rand.Text()), write(name, content[:100])); err != nil || !sleep(ctx, takes) {
		return errors.Join(err, ctx.Err())
	}
	if err := errors.Join(write(name, content), os.Remove(filepath.Join(p.workspace, markerFile(conversation)))); err != nil {
		return err
	}
	transcript, err := os.OpenFile(filepath.Join(p.workspace, transcriptFile(conversation)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(transcript, results[len(results)-1])
	return errors.Join(err, transcript.Close())
}

func (p *pod) ask(ctx context.Context, conversation int, results []string) (fakeagent.Answer, error) {
	header := traced(conversation, len(results))
	// Every other conversation can be told from the rest only by its first message.
	if conversation%2 == 1 {
		header.Set("X-Sidecar-Conversation", fmt.Sprint("job-", conversation))
	}
	return p.send(ctx, header, fmt.Sprintf(task, conversation), results)
}

func traced(conversation, steps int) http.Header {
	return http.Header{"Traceparent": {"00-" + traceID(conversation, steps) + "-00f067aa0ba902b7-01"}}
}

// send asks for the answer to a prompt, after the calls with these ids.
func (s sidecar) send(ctx context.Context, header http.Header, prompt string, results []string) (fakeagent.Answer, error) {
	messages := fmt.Sprintf(`{"role":"user","content":%q}`, prompt)
	for _, id := range results {
		messages += fmt.Sprintf(`,{"role":"assistant","content":[{"type":"tool_use","id":%q,"name":"work","input":{}}]}`+
			`,{"role":"user","content":[{"type":"tool_result","tool_use_id":%[1]q,"content":"ok"}]}`, id)
	}
	body := `{"model":"m","max_tokens":99,"stream":true,"tools":[{"name":"work","input_schema":{"type":"object"}}],"messages":[` + messages + `]}`
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/v1/messages", strings.NewReader(body))
	if err != nil {
		return fakeagent.Answer{}, err
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fakeagent.Answer{}, err
	}
	defer response.Body.Close()
	stream, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return fakeagent.Answer{}, errors.Join(err, fmt.Errorf("status %d: %.300s", response.StatusCode, stream))
	}
	return fakeagent.Anthropic().Read(string(stream))
}
