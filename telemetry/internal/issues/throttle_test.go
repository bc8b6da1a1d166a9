package issues

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestThrottle(t *testing.T) {
	th := throttle{streaks: map[string]streak{}}
	start := time.Now()
	var sent []string
	offer := func(key string, minute int) {
		if suppressed, ok := th.allow(key, Pace{Burst: 2, MaxGap: 15 * time.Minute}, start.Add(time.Duration(minute)*time.Minute)); ok {
			sent = append(sent, fmt.Sprintf("%s at %d after %d", key, minute, suppressed))
		}
	}
	for minute := range 40 {
		offer("a", minute)
	}
	offer("b", 40)
	offer("a", 100)
	offer("a", 100)

	want := []string{
		"a at 0 after 0", "a at 1 after 0", "a at 2 after 0", "a at 6 after 3", "a at 21 after 14", "a at 36 after 14",
		"b at 40 after 0", "a at 100 after 3", "a at 100 after 0",
	}
	if !slices.Equal(sent, want) {
		t.Errorf("sent %q\nwant %q", sent, want)
	}
}
