package plain

import (
	"testing"
	"time"
)

func TestRendering(t *testing.T) {
	for _, c := range [][2]string{
		{Line("naïve \"text\" 日本"), "naïve \"text\" 日本"},
		{Line("a\tb\x1b[0m\u009b\xff"), `a\tb\x1b[0m\u009b` + "\ufffd"},
		{Clip("ééééé", 8), "éé..."},
		{Clip("short", 8), "short"},
		{Duration(512437 * time.Microsecond), "512ms"},
		{Duration(1234 * time.Microsecond), "1.23ms"},
		{Duration(3723400 * time.Millisecond), "1h2m3s"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
