package e2e_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"agent-sidecar/internal/launch"
)

// gitRemote serves the repositories "app" and "lib" to whoever has the current token.
type gitRemote struct {
	l     *laptop
	host  string
	token atomic.Value
}

func basicAuth(token string) string { return base64.StdEncoding.EncodeToString([]byte("ci:" + token)) }

func newGitRemote(l *laptop) *gitRemote {
	r, dir := &gitRemote{l: l}, l.t.TempDir()
	r.token.Store("first-TOKEN")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// As real hosts do, it refuses a stale header beside a good one.
		if strings.Join(req.Header.Values("Authorization"), ",") != "Basic "+basicAuth(r.token.Load().(string)) {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, req)
	}))
	l.t.Cleanup(server.Close)
	r.host = strings.TrimPrefix(server.URL, "http://")
	r.git(`cd ` + dir + `; git init -q src; echo a > src/a; git -C src add a; git -C src commit -q -m one
		for name in app lib; do git clone -q --bare src $name; git -C $name update-server-info; done`)
	return r
}

// script gives a shell script git with no settings of this machine, and the remote's particulars.
func (r *gitRemote) script(text string) string {
	token := r.token.Load().(string)
	return fmt.Sprintf(`export HOME=%s GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0 GIT_TEMPLATE_DIR= no_proxy='*' \
		GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.com
		TOKEN=%s HEADER='Authorization: Basic %s' PLAIN=http://%s URL=http://ci:%[2]s@%[4]s
		%s`, r.l.home, token, basicAuth(token), r.host, text)
}

func (r *gitRemote) git(text string) {
	r.l.t.Helper()
	r.l.sh(r.script(text))
}

// wantNoTokenStored looks at every file of a run's newest generation.
func (r *gitRemote) wantNoTokenStored(run string) {
	t, token := r.l.t, r.token.Load().(string)
	t.Helper()
	file := filepath.Join(t.TempDir(), "export.tar.zst")
	r.l.finish(r.l.sidecar("checkpoint", "export", "--run-id", run, "--output", file), 0, "")
	compressed, _ := os.ReadFile(file)
	plain, _ := zstd.NewReader(bytes.NewReader(compressed))
	defer plain.Close()
	configs := 0
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		content, _ := io.ReadAll(archive)
		if strings.Contains(string(content), token) || strings.Contains(string(content), basicAuth(token)) {
			t.Errorf("%s is stored with the token:\n%s", header.Name, content)
		}
		configs += strings.Count(header.Name, ".git/config")
	}
	if configs == 0 {
		t.Error("no configuration is stored")
	}
}

func TestASecondTryInCIUsesTheNewCheckoutsToken(t *testing.T) {
	const origin = `git init -q; git remote add origin $PLAIN/app; `
	for name, checkout := range map[string]string{
		"header":        origin + `git config http.$PLAIN/.extraheader "$HEADER"`,
		"URL":           `git clone -q $URL/app .; git checkout -q --orphan own; git commit -q -m two; git pull -q --rebase $URL/app; grep -q $TOKEN .git/logs/HEAD`,
		"insteadOf":     origin + `git config url.$URL/.insteadOf $PLAIN/`,
		"inline helper": origin + `git config credential.helper "!f() { echo username=ci; echo password=$TOKEN; }; f"`,
		"store helper":  origin + `git config credential.helper 'store --file=.git/logins'; echo $URL > .git/logins`,
		"included file": origin + `git config include.path ../ci/auth-$$; mkdir ci; git config -f ci/auth-$$ http.extraheader "$HEADER"`,
		"runner's file": origin + `git config includeIf.gitdir:$PWD/.git.path $HOME/auth-$$; git config -f $HOME/auth-$$ http.extraheader "$HEADER"`,
		"submodule, worktree and nested repository": `git clone -q $URL/app .; git submodule -q add ../lib logs; git clone -q $URL/lib vendor/nested
			git config extensions.worktreeConfig true; git worktree add -q tree; git -C tree config --worktree remote.own.url $URL/lib`,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLaptop(t)
			r := newGitRemote(l)
			try := func(agent string) {
				l.finish(l.command("set -e; "+agent, "--run-id", "ci", "--restore", "--filled-workspace", "move-aside"), 0, "")
			}
			r.git(checkout)
			r.git(`git config agent.setting kept; echo work > result`)
			try(`true`)
			r.wantNoTokenStored("ci")

			r.token.Store("second-TOKEN")
			r.git(`find . -mindepth 1 -delete; ` + checkout)
			try(`test -f result`)
			r.git(`test "$(git config agent.setting)" = kept; git fetch -q origin; git fsck
				if [ -d tree ]; then git -C logs fetch -q; git -C vendor/nested fetch -q; git -C tree fetch -q own; fi`)
			r.wantNoTokenStored("ci")
		})
	}
}

func TestUndoRestoreAndForkKeepGitsCredentials(t *testing.T) {
	l := newLaptop(t)
	r := newGitRemote(l)
	r.git(`git clone -q $URL/app .; git clone -q $PLAIN/lib -c http.extraheader="$HEADER" lib`)
	const works = `git fetch -q --no-write-fetch-head; git -C lib fetch -q --no-write-fetch-head; `
	s := l.startSession("--run-id", "r")
	s.step(r.script(`echo one > file`))
	s.step(r.script(`git config agent.setting new; git remote add second $URL/lib; mv lib moved`))
	s.end()
	r.wantNoTokenStored("r")

	// The user's new token is no change of the workspace.
	r.token.Store("second-TOKEN")
	r.git(`git remote set-url origin $URL/app; git remote set-url second $URL/lib; git -C moved config http.extraheader "$HEADER"`)
	redo := l.undo(0, "", "--git", "--yes")
	r.git(works + `test -z "$(git config agent.setting)"; test "$(git remote)" = origin`)
	r.wantNoTokenStored("r")
	l.undo(0, "", append(redo, "--yes")...)
	r.git(`git fetch -q second; git -C moved fetch -q; mv moved lib`)

	l.finish(l.sidecar("checkpoint", "restore", "--store", launch.OwnStore(l.env), "--run-id", "r", "--generation", "1", "--workspace", ".", "--overwrite"), 0, "Restored")
	r.git(works + `test "$(git remote)" = origin`)

	l.project = t.TempDir()
	l.finish(l.command("true", "--from", "r@1", "--run-id", "fork"), 0, "")
	r.git(works + `test -f file`)
	r.wantNoTokenStored("fork")
}
