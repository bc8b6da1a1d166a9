package launch

import (
	"testing"
	"time"
)

func TestOnlyAModelsNewAnswerShowsABypass(t *testing.T) {
	const now = `{"timestamp":"2026-12-30T10:00:01.000Z",`
	for line, want := range map[string]bool{
		now + `"type":"assistant","message":{"model":"m"}}`:                   true,
		now + `"type":"response_item","payload":{"role":"assistant"}}`:        true,
		now + `"type":"message","message":{"role":"assistant"}}`:              true,
		now + `"type":"gemini"}`:                                              true,
		now + `"type":"user","message":{"content":"\"type\":\"assistant\""}}`: false,
		now + `"type":"assistant","message":{"model":"<synthetic>"}}`:         false,
		`{"timestamp":"2026-12-30T09:59:59Z","type":"assistant"}`:             false,
	} {
		if got := hasAnswer([]byte("{}\n"+line), time.Date(2026, 12, 30, 10, 0, 0, 0, time.UTC)); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}
