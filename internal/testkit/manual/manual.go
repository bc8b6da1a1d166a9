// Package manual lets tests read the docs, and keep their generated parts current.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/testkit/sidecartest"
)

// Page is a Markdown file.
type Page struct {
	Name string // from the top of the repository
	Path string
	Text string
}

// Block is a fenced block of shell commands.
type Block struct {
	Note     string // the HTML comment on the line before it, if any
	Commands string
}

// Runs reports whether a test is to run the block.
func (b Block) Runs() bool { return !strings.HasPrefix(b.Note, "not run: ") }

// Read returns the page of that name.
func Read(t testing.TB, name string) Page {
	t.Helper()
	path := filepath.Join(root(t), name)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return Page{Name: name, Path: path, Text: string(text)}
}

// All returns every page.
func All(t testing.TB) (pages []Page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/reference/*.md"} {
		paths, _ := filepath.Glob(filepath.Join(root(t), pattern))
		if len(paths) == 0 {
			t.Fatalf("no page matches %s", pattern)
		}
		for _, path := range paths {
			pages = append(pages, Read(t, filepath.Join(filepath.Dir(pattern), filepath.Base(path))))
		}
	}
	return pages
}

func root(t testing.TB) string {
	t.Helper()
	dir, err := sidecartest.Root()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var block = regexp.MustCompile("(?ms)(?:^<!-- ([^\n]*) -->\n)?^```sh\n(.*?)^```$")

// Blocks returns the page's shell blocks, in order.
func (p Page) Blocks() (blocks []Block) {
	for _, match := range block.FindAllStringSubmatch(p.Text, -1) {
		blocks = append(blocks, Block{Note: match[1], Commands: match[2]})
	}
	return blocks
}

// WantGenerated fails the test unless the page's generated part is want.
// With UPDATE_DOCS=1 it writes that part instead.
func (p Page) WantGenerated(t testing.TB, want string) {
	t.Helper()
	const begin, end = "<!-- generated: edit the code, not this -->\n", "<!-- end of generated -->\n"
	before, rest, _ := strings.Cut(p.Text, begin)
	got, after, ok := strings.Cut(rest, end)
	switch want = "\n" + want + "\n"; {
	case !ok:
		t.Fatalf("%s has no generated part", p.Name)
	case os.Getenv("UPDATE_DOCS") == "1":
		if err := os.WriteFile(p.Path, []byte(before+begin+want+end+after), 0o600); err != nil {
			t.Fatal(err)
		}
	case got != want:
		t.Errorf("%s is out of date; run this test with UPDATE_DOCS=1 (-page +code):\n%s", p.Name, cmp.Diff(got, want))
	}
}

// Row returns one row of a table.
func Row(cells ...string) string {
	row := "|"
	for _, cell := range cells {
		if cell != "" {
			row += " " + strings.ReplaceAll(cell, "|", `\|`)
		}
		row += " |"
	}
	return row + "\n"
}

// Code returns each word as code, with commas between them.
func Code(words ...string) string {
	if text := strings.Join(words, "`, `"); text != "" {
		return "`" + text + "`"
	}
	return ""
}

// Meaning makes a table's cell of a flag's help.
func Meaning(help string) string {
	help = strings.ReplaceAll(help, "`", "")
	return strings.ToUpper(help[:1]) + help[1:]
}
