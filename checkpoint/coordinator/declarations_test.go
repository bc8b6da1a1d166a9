package coordinator

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint"
)

// declaring returns declarations for the workspace /ws and the extra root /data.
func declaring(t *testing.T) (*declarations, *rig) {
	r := &rig{t: t}
	state := t.TempDir()
	return newDeclarations(Options{
		Save:             checkpoint.SaveOptions{Workspace: "/ws", StateDir: state, ExtraRoots: []string{"/data"}},
		DeclarationsFile: filepath.Join(state, "declarations.jsonl"), Observer: (*rigObserver)(r),
	}), r
}

func declarationLine(path string) string {
	return fmt.Sprintf(`{"version":1,"kind":"file","path":%q}`, path)
}

func appendDeclarations(t *testing.T, d *declarations, text string) {
	t.Helper()
	f, err := os.OpenFile(d.agent.name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer f.Close()
		_, err = f.WriteString(text)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func wantDeclared(t *testing.T, d *declarations, want ...string) {
	t.Helper()
	if got := d.collect(); !slices.Equal(got, want) {
		t.Fatalf("declared %q, want %q", got, want)
	}
}

func TestDeclarationsRefuseEachBadLineOnce(t *testing.T) {
	d, r := declaring(t)
	appendDeclarations(t, d, strings.Join([]string{
		"\ufeff" + declarationLine("/ws/.env") + "\r",
		"",
		`  {"version":1,"kind":"repo","path":"/data/repo/","note":"unknown fields pass"}  `,
		declarationLine("/ws/.env"),
		declarationLine("/ws"),
		declarationLine("/etc/passwd"),
		declarationLine("/ws/../etc/passwd"),
		declarationLine("/database/x"),
		declarationLine("relative"),
		`{"version":2,"kind":"file","path":"/ws/a"}`,
		`{"version":1,"kind":"socket","path":"/ws/a"}`,
		"sk-secret",
		"{\"version\":1,\"kind\":\"file\",\"path\":\"/ws/caf\xe9\"}",
		declarationLine("/ws/last"),
	}, "\n"))
	wantDeclared(t, d, "/data/repo", "/ws/.env", "/ws/last")
	appendDeclarations(t, d, "\n"+declarationLine("/ws/more")+"\n")
	wantDeclared(t, d, "/data/repo", "/ws/.env", "/ws/last", "/ws/more")

	var got []string
	for _, refusal := range r.refusals {
		got = append(got, fmt.Sprint(refusal.Line, " ", refusal.Reason))
		if strings.Contains(refusal.Path+refusal.Err.Error(), "secret") {
			t.Errorf("a refusal quotes its line: %+v", refusal)
		}
	}
	want := []string{"6 outside_roots", "7 outside_roots", "8 outside_roots", "9 bad_line", "10 bad_line", "11 bad_line", "12 bad_line", "13 bad_line"}
	if !slices.Equal(got, want) {
		t.Errorf("refused %q, want %q", got, want)
	}
}

func TestDeclarationsFollowAFileAsItIsWritten(t *testing.T) {
	d, _ := declaring(t)
	wantDeclared(t, d)
	line := declarationLine("/ws/a") + "\n"
	appendDeclarations(t, d, line[:20])
	wantDeclared(t, d)
	appendDeclarations(t, d, line[20:])
	wantDeclared(t, d, "/ws/a")
	if err := os.WriteFile(d.agent.name, []byte(declarationLine("/ws/written-anew")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantDeclared(t, d, "/ws/a", "/ws/written-anew")
}

func TestDeclarationsFileThatIsNoFile(t *testing.T) {
	for name, create := range map[string]func(string) error{
		"pipe":      func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"link":      func(path string) error { return os.Symlink("declared.jsonl", path) },
		"directory": func(path string) error { return os.Mkdir(path, 0o700) },
		"huge":      func(path string) error { return os.WriteFile(path, make([]byte, maxDeclarationsFile+1), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			d, r := declaring(t)
			if err := create(d.agent.name); err != nil {
				t.Fatal(err)
			}
			wantDeclared(t, d)
			wantDeclared(t, d)
			if len(r.refusals) != 1 || r.refusals[0].Reason != "unreadable_file" {
				t.Errorf("got %+v, want one report", r.refusals)
			}
		})
	}
}

func TestDeclarationsAreBounded(t *testing.T) {
	d, r := declaring(t)
	var text strings.Builder
	for i := range maxDeclarations + 100 {
		fmt.Fprintln(&text, declarationLine(fmt.Sprint("/ws/", i)))
	}
	appendDeclarations(t, d, text.String())
	if n := len(d.collect()); n != maxDeclarations || len(r.refusals) != maxRefusals {
		t.Fatalf("%d paths and %d refusals", n, len(r.refusals))
	}
	if last := r.refusals[maxRefusals-1]; last.Reason != "too_many" || !strings.Contains(last.Err.Error(), "80 later lines") {
		t.Errorf("got %+v", last)
	}
}

func TestDeclareOutlivesARestart(t *testing.T) {
	target, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	target, _ = filepath.EvalSymlinks(target)
	r := newRig(t, func(o *Options) { o.Save.Workspace = link })
	if err := r.Declare(Declaration{1, "file", filepath.Join(target, ".env")}); err != nil {
		t.Fatal(err)
	}
	if err := r.Declare(Declaration{1, "file", "/etc/passwd"}); err == nil || len(r.refusals) != 1 {
		t.Errorf("got %v and %+v", err, r.refusals)
	}
	wantDeclared(t, newDeclarations(r.opts), filepath.Join(link, ".env"))
}

func FuzzDeclarations(f *testing.F) {
	f.Add(declarationLine("/ws/a")+"\n"+declarationLine("/data/../etc")+"\r\n", 7)
	f.Add("\xff\xfe{\x00\n[]\n", 0)
	f.Fuzz(func(t *testing.T, text string, cut int) {
		whole, _ := declaring(t)
		appendDeclarations(t, whole, text)
		paths := whole.collect()
		for _, path := range paths {
			if path != filepath.Clean(path) || !strings.HasPrefix(path, "/ws/") && !strings.HasPrefix(path+"/", "/data/") {
				t.Errorf("accepted %q", path)
			}
		}
		// Nothing is lost by reading the file while it is half written.
		halves, _ := declaring(t)
		cut = min(max(cut, 0), len(text))
		appendDeclarations(t, halves, text[:cut])
		halves.collect()
		appendDeclarations(t, halves, text[cut:])
		for _, path := range paths {
			if !slices.Contains(halves.collect(), path) {
				t.Errorf("lost %q", path)
			}
		}
	})
}
