package ignore

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

func TestManyStarsDoNotTakeExponentialTime(t *testing.T) {
	for pattern, path := range map[string]string{
		strings.Repeat("a*", 100) + "b":    strings.Repeat("a", 255),
		strings.Repeat("**/a/", 100) + "b": strings.Repeat("a/", 1000) + "c",
	} {
		if ParseFile(pattern).Selects(path, false) {
			t.Errorf("%.20q… matches", pattern)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("a/**/[!b-d]*.c", "a/x/y/e.c")
	f.Add("/[[:alpha:]/]\\/?", "a/b")
	f.Add("![", "[")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		if slices.Contains(strings.Split(path, "/"), "") {
			return
		}
		for _, p := range ParseFile(pattern) {
			if dir, _, nested := strings.Cut(path, "/"); p.Match(path, true) && nested && !p.MayMatchBelow(dir) {
				t.Errorf("%q matches %q, which a search would never reach", pattern, path)
			}
		}
	})
}

// index returns a SHA-1 index of version 2 with these paths, and then extensions.
func index(extensions string, paths ...string) []byte {
	b := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x02"), uint32(len(paths)))
	for _, path := range paths {
		b = append(append(b, make([]byte, 62)...), path...)
		b = append(b, make([]byte, 8-(62+len(path))%8)...)
	}
	return append(append(b, extensions...), make([]byte, 20)...)
}

func TestASparseIndexTracksAllThatIsInItsDirectories(t *testing.T) {
	paths, _, err := parseIndex(index("sdir\x00\x00\x00\x00", "a", "far/", "z"), 20)
	if err != nil {
		t.Fatal(err)
	}
	s := &Scope{repo: &repo{top: "repo", tracked: paths}}
	for path, want := range map[string]bool{"repo/a": true, "repo/far/x/y": true, "repo/farther": false, "repo/b": false} {
		if s.Tracks(path) != want {
			t.Errorf("Tracks(%q) is not %v", path, want)
		}
	}
}

func TestAnIndexWithAnUnknownRequiredExtensionIsRefused(t *testing.T) {
	if _, _, err := parseIndex(index("news\x00\x00\x00\x00", "a"), 20); err == nil {
		t.Error("it was accepted")
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(index("TREE\x00\x00\x00\x01x", "a", "dir/b"))
	f.Add(index("link\x00\x00\x00\x14" + strings.Repeat("h", 20)))
	f.Add(append([]byte("DIRC\x00\x00\x00\x04"), index("", "\x00ab")[8:]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		paths, shared, err := parseIndex(data, 20)
		if err == nil && (len(paths) > len(data)/62 || strings.Contains(shared, "/")) {
			t.Errorf("%d bytes gave %d paths, and the shared index %q", len(data), len(paths), shared)
		}
	})
}
