package guide_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/manual"
)

var (
	fenced  = regexp.MustCompile("(?ms)^```.*?^```$")
	link    = regexp.MustCompile(`(?:\]\(|\bsrc="|\bsrcset=")([^)"\s]+)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	noSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the names that GitHub gives a page's headings.
func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		names = append(names, strings.ReplaceAll(noSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhereAndEveryPageHasOne(t *testing.T) {
	pages, linked := manual.All(t), map[string]bool{}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(page.Text, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			path := page.Path
			if strings.Contains(file, "://") {
				continue
			} else if file != "" {
				path = filepath.Join(filepath.Dir(path), file)
				linked[path] = true
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %s does not exist", page.Name, match[1])
			} else if text, _ := os.ReadFile(path); anchor != "" && !slices.Contains(anchors(string(text)), anchor) {
				t.Errorf("%s: %s has no such heading", page.Name, match[1])
			}
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page.Name, "docs/") && !linked[page.Path] {
			t.Errorf("no page links to %s", page.Name)
		}
	}
}
