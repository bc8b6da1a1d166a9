package demo

import (
	"bufio"
	"context"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
)

// ask is an agent with no recovery of its own. It shows the text as it arrives.
func (d *demo) ask(ctx context.Context, base string) (fakeagent.Answer, error) {
	d.line("agent", question)
	protocol := fakeagent.Anthropic()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+protocol.Path, strings.NewReader(protocol.Request(question)))
	if err != nil {
		return fakeagent.Answer{}, err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fakeagent.Answer{}, err
	}
	defer resp.Body.Close()

	var stream strings.Builder
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		stream.WriteString(lines.Text() + "\n")
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			d.stream(gjson.Get(data, "delta.text").Str)
		}
	}
	if err := lines.Err(); err != nil {
		return fakeagent.Answer{}, err
	}
	return protocol.Read(stream.String())
}
