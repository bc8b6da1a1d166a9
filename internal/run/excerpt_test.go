package run

import (
	"strings"
	"testing"
)

func TestResultsShareTheirRoomAndNoCutShowsHalfASecret(t *testing.T) {
	const room, value = 100_000, "ZqQXwWVk"
	var x excerpts
	short := x.add("short", room)
	for n := range 100 {
		x.add("first"+strings.Repeat(".", n)+strings.Repeat(value+" ", 2000)+"last", room)
	}
	mask := func(text string) string { return strings.ReplaceAll(text, value, "[hidden]") }
	if text, shortened := short.Text(mask); text != "short" || shortened || x.held > room {
		t.Errorf("%d bytes are held, and the short one is %q", x.held, text)
	}
	for _, e := range x.all[1:] {
		if text, shortened := e.Text(mask); !shortened || strings.ContainsAny(text, value) ||
			!strings.HasPrefix(text, "first") || !strings.HasSuffix(text, "last") {
			t.Fatalf("got %q", text)
		}
	}
}
