package e2e_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// A planter makes secrets, and the tool calls that give them away.
type planter struct {
	*rand.Rand
	// cores are the runs of letters and digits in the secrets, which no escape changes, and their origins.
	cores map[string]string
	// known are the secrets that may stand anywhere by now.
	known []string
	steps []plantedStep
}

type plantedStep struct {
	arguments string
	files     map[string]string
	// words come before the call, and result after it.
	words, result string
}

func (p *planter) core(origin string, length int) string {
	const letters, digits = "bcdfghjkmnpqrstvwxzBCDFGHJKLMNPQRSTVWXZ", "23456789"
	core := make([]byte, length)
	for i := range core {
		if core[i] = letters[p.IntN(len(letters))]; i%4 == 1 {
			core[i] = digits[p.IntN(len(digits))]
		}
	}
	p.cores[string(core)] = origin
	return string(core)
}

// value returns a secret of no format, with some of the characters that are escaped somewhere.
func (p *planter) value(origin string, awkward ...string) string {
	value := p.core(origin, 10+p.IntN(12))
	if len(awkward) > 0 && p.IntN(3) > 0 {
		value += pick(p, awkward...) + p.core(origin, 8)
	}
	p.known = append(p.known, value)
	return value
}

// token returns a secret that only its format gives away.
func (p *planter) token() string {
	return pick(p, "ghp_", "npm_", "glpat-", "sk-ant-api03-", "sk_live_", "xoxb-1234567890-1234567890-") + p.core("a token", 36)
}

func pick[T any](p *planter, choices ...T) T { return choices[p.IntN(len(choices))] }

// quote writes a string as one of the JSON encoders in use would.
func (p *planter) quote(text string) string {
	quoted, _ := json.Marshal(text)
	if p.IntN(2) == 0 {
		return string(quoted)
	}
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(string(quoted), "/", `\/`))) {
		if unit < 0x80 {
			ascii.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&ascii, `\u%04X`, unit)
		}
	}
	return ascii.String()
}

// disguise writes a secret as a command or a program might.
func (p *planter) disguise(value string) string {
	return pick(p, value, p.quote(value), p.quote(p.quote(value)), "https://example.com/"+url.PathEscape(value)+"/x", "("+value+"),",
		"'"+strings.ReplaceAll(value, "'", `'\''`)+"'", `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`).Replace(value)+`"`)
}

// padding sometimes brings what follows it to where the journal cuts, or past that.
func (p *planter) padding() string { return strings.Repeat("ok ", pick(p, 0, 0, 655+p.IntN(25), 1000)) }

func (p *planter) shell(command string, files map[string]string) {
	p.steps = append(p.steps, plantedStep{pick(p,
		`{"command":`+p.quote(command)+`}`,
		`{"cmd": ["bash", "-lc", `+p.quote(command)+`]}`,
		`{"code":`+p.quote("await tools.exec({cmd: "+p.quote(command)+"})")+`}`,
	), files, "", ""})
}

func (p *planter) write(path, content string) {
	files := map[string]string{path: content}
	switch p.IntN(4) {
	case 0:
		p.steps = append(p.steps, plantedStep{`{"file_path":` + p.quote(path) + `,"content":` + p.quote(content) + `}`, files, "", ""})
	case 1:
		p.steps = append(p.steps, plantedStep{`{"content":` + p.quote(content+"# "+strings.Repeat("ok ", 1000)) + `,"path":` + p.quote(path) + `}`, files, "", ""})
	case 2:
		p.shell("cat > "+path+" <<'EOF'\n"+content+"EOF", files)
	default:
		patch := "*** Begin Patch\n*** Add File: " + path + "\n+" + strings.ReplaceAll(strings.TrimSuffix(content, "\n"), "\n", "\n+") + "\n*** End Patch"
		p.steps = append(p.steps, plantedStep{`{"input":` + p.quote(patch) + `}`, files, "", ""})
	}
}

func (p *planter) dotenv(origin string) string {
	return fmt.Sprintf("TARGET=staging\nFIRST=%s\nexport SECOND='%s' # why\r\n", p.value(origin, "/", "+", "é"), p.value(origin, " ", `"`, "$", `\`, "&"))
}

func (p *planter) step(n int) {
	plain := fmt.Sprintf("src/file%d.py", n)
	switch n % 8 {
	case 0:
		p.shell("run "+p.padding()+p.disguise(pick(p, p.known...)), nil)
	case 1:
		p.shell("run "+p.padding()+p.disguise(p.token()), nil)
	case 2:
		p.shell(p.padding()+fmt.Sprintf(pick(p, "run --password %s", "MY_TOKEN=%s run", `curl -H "Authorization: Bearer %s"`, "git push https://me:%s@example.com/r"), p.value("a command")), nil)
	case 3:
		p.write(pick(p, ".env", "unsaved/prod.env", "api/.env.local"), p.dotenv("a written file"))
	case 4:
		file := pick(p, [2]string{"home/.aws/credentials", "[default]\nid = %s\n"}, [2]string{".netrc", "machine h login me password %s\n"}, [2]string{"home/.ssh/deploy", "%s\n"})
		p.write(file[0], fmt.Sprintf(file[1], p.value(file[0])))
	case 5:
		p.write(plain, fmt.Sprintf("SECRET_KEY = '%s'\nlogin(%s, %s)\n", p.core("source code", 20), p.disguise(p.token()), p.disguise(pick(p, p.known...))))
	case 6:
		// No call shows these values.
		content := p.dotenv("a file that a script wrote")
		p.shell("./rotate.sh", map[string]string{"unsaved/prod.env": content, plain: content})
	case 7:
		long := p.core("a value in base64", 24)
		p.shell("A_SECRET="+long+" ./dump.sh", map[string]string{plain: strings.Join(p.known, "\n") + "\n" + base64.StdEncoding.EncodeToString([]byte(long)) + "\n"})
		p.cores[base64.StdEncoding.EncodeToString([]byte(long))] = "base64"
	}
}

// wantNone looks for any six characters from the start of a secret, and any eight from the rest.
func (p *planter) wantNone(t *testing.T, where, text string) {
	t.Helper()
	for core, origin := range p.cores {
		at := strings.Index(text, core[:6])
		for i := 1; at < 0 && i+8 <= len(core); i += 4 {
			at = strings.Index(text, core[i:i+8])
		}
		if at >= 0 {
			t.Errorf("%s holds %s, from %s: %q", where, core, origin, text[max(at-80, 0):min(at+60, len(text))])
		}
	}
}

func TestNoPlantedSecretIsStoredInTheJournalOrShown(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { plantAndSearch(newLaptop(t), seed) })
	}
}

func plantAndSearch(l *laptop, seed uint64) {
	t, p := l.t, &planter{Rand: rand.New(rand.NewPCG(seed, 0)), cores: map[string]string{}}
	awkward := []string{"'", `"`, `\`, "$", " ", "/", "<", "é😀"}
	variables := []string{"DEPLOY_TOKEN=" + p.value("a variable", awkward...), "PGPASSWORD=" + p.value("a variable", awkward...), "DATABASE_URL=postgres://me:" + p.value("a URL") + "@db/app"}
	podWrite(t, filepath.Join(l.project, "unsaved/old.env"), p.dotenv("an excluded file"))
	podWrite(t, filepath.Join(l.project, "config/secrets.yaml"), "db:\n  phrase: "+p.value("an unchanged file")+"\n")
	words := []string{"agent", "--api-key", p.value("an option", awkward...), "-p", p.padding() + p.token() + " " + pick(p, p.known...)}
	for _, n := range p.Perm(32) {
		said := "I saw " + p.disguise(pick(p, p.known...)) + " and " + p.token()
		p.step(n)
		step := &p.steps[len(p.steps)-1]
		step.words, step.result = said, "printed "+p.disguise(pick(p, p.known...))+" "+p.disguise(p.token())+"\n"+step.files["unsaved/prod.env"]
	}
	p.shell("source .env && ./deploy.sh staging "+p.disguise(pick(p, p.known...)), nil)

	model := sidecartest.Upstream(t, fakemodel.Func(func(req fakemodel.Request) fakemodel.Turn {
		step := p.steps[strings.Count(string(req.Body), `"tool_result"`)]
		return fakemodel.Say(step.words).Call("sh", step.arguments)
	}))
	store := t.TempDir()
	flags := []string{"--store", store, "--run-id", "job", "--journal-arguments", "--transcript-delay", "0s", "--exclude", "unsaved"}
	l.env = slices.Concat(variables, []string{"HOME=" + l.home, "ANTHROPIC_BASE_URL=" + model.URL})
	cmd := l.command(`echo "url=$ANTHROPIC_BASE_URL"; read -r _`, flags...)
	cmd.Args = append(cmd.Args, words...)
	s := &session{laptop: l, launched: l.piped(cmd)}
	s.url = s.line("url=")
	// The views run elsewhere: without the variables, and without the files.
	view := func(args ...string) string {
		out, err := binary.Command(t, nil, append(args, "--store", store, "--run-id", "job")...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	s.messages = []string{`{"role":"user","content":` + p.quote(words[len(words)-1]) + `}`}
	var last plantedStep
	for _, step := range p.steps {
		// The history holds each call and its words again.
		if s.call != "" {
			s.messages = append(s.messages, `{"role":"assistant","content":[{"type":"text","text":`+p.quote(last.words)+`},{"type":"tool_use","input":`+last.arguments+`}]}`)
		}
		s.ask(last.result)
		last = step
		for path, content := range step.files {
			podWrite(t, filepath.Join(l.project, path), content)
		}
	}
	// The last call is interrupted.
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	s.line("sidecar: the log is in")
	_ = cmd.Wait()
	p.wantNone(t, "the screen", s.shown.String())

	l.project = t.TempDir()
	l.env = []string{"HOME=" + l.home, "ANTHROPIC_BASE_URL=" + model.URL}
	told := l.finish(l.command(`cat "$SIDECAR_RESUME_NOTE" "$SIDECAR_CONVERSATION"`, append(flags, "--restore")...), 0, "deploy.sh staging")
	p.wantNone(t, "the resume note and the conversation", told)
	journalWant(t, told, `"masked":true`, "printed ")
	undo := binary.Command(t, l.env, "undo", "--store", store, "--run-id", "job", "--to", "1", "--dry-run")
	undo.Dir = l.project
	p.wantNone(t, "undo's output", l.finish(undo, 0, "src/file"))
	if err := os.RemoveAll(l.project); err != nil {
		t.Fatal(err)
	}

	views := [][]string{{"report"}, {"report", "--json"}, {"report", "--html", "-"}, {"checkpoint", "diff", "--patch", "1"}, {"checkpoint", "diff", "--patch", "--json", "1"}}
	for range 4 {
		views = append(views, []string{"report", "--step", fmt.Sprint(1 + p.IntN(len(p.steps)))})
	}
	for _, args := range views {
		p.wantNone(t, fmt.Sprint(args), view(args...))
	}
	runs, _ := binary.Command(t, nil, "checkpoint", "runs", "--json", "--store", store).CombinedOutput()
	p.wantNone(t, "the list of runs", string(runs))
	p.wantNone(t, "the journal", storedJournal(t, store))

	journalWant(t, view("report", "--html", "-"), "deploy.sh staging", "rotate.sh", "I saw ", "printed ", "+TARGET=staging", "+FIRST=[secret]", "+SECRET_KEY = '[secret]'")
	journalWant(t, view("checkpoint", "diff", "--patch", "1", "--show-secrets"), p.known[0])
}

func storedJournal(t *testing.T, location string) string {
	t.Helper()
	store, err := checkpoint.Open(t.Context(), location)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	run, _ := store.Run("job")
	ids, err := run.ListJournal(t.Context())
	var all []byte
	for i := 0; i < len(ids) && err == nil; i++ {
		var object []byte
		object, err = run.ReadJournal(t.Context(), ids[i])
		all = append(all, object...)
	}
	if err != nil || !strings.Contains(string(all), "deploy.sh staging") {
		t.Fatalf("the journal: %v\n%s", err, all)
	}
	return string(all)
}

func TestNoHashConfirmsAGuessAtASecret(t *testing.T) {
	job := newPodJob(t, fakemodel.Call("work", `{"command":"./deploy.sh staging --password one1"}`), fakemodel.Call("work", `{"command":"./deploy.sh staging --password two2"}`))
	p := job.ready("--journal-arguments")
	p.beginStep()
	p.beginStep()
	p.wantExit(p.Stop(), 0)
	hashes := regexp.MustCompile(`"name":"work","hash":"[^"]+"`).FindAllString(storedJournal(t, job.store), -1)
	if len(hashes) < 2 || len(slices.Compact(hashes)) != 1 {
		t.Errorf("calls that differ only in a secret have the hashes %q", hashes)
	}
}

func TestTheWrapperTellsTheSidecarOfTheAgentsVariables(t *testing.T) {
	const value = "only!the!agent!has!this"
	job := newPodJob(t, fakemodel.Call("work", `{"command":"./deploy.sh staging `+value+`"}`))
	p := job.ready("--journal-arguments")
	wrap := binary.Command(t, []string{"SIDECAR_URL=" + p.URL, "DEPLOY_TOKEN=" + value}, "wrap", "--agent-dir", filepath.Join(p.state, "agent"), "--", "false")
	if out, _ := wrap.CombinedOutput(); wrap.ProcessState.ExitCode() != 1 {
		t.Fatalf("wrap: %s", out)
	}
	p.beginStep()
	p.write("out.txt", value+"\n")
	p.beginStep()
	p.wantExit(p.Stop(), 0)
	shown := job.read("report", "--step", "1")
	if journalWant(t, shown, "./deploy.sh staging [secret]", "+[secret]"); strings.Contains(storedJournal(t, job.store)+fmt.Sprint(podFiles(t, filepath.Join(p.state, "agent"))), value) {
		t.Error("the value was stored")
	}
}

func TestOnlyADeclaredFileIsTakenForATranscript(t *testing.T) {
	job := newPodJob(t, fakemodel.Call("work", `{"command":"build"}`))
	p := job.ready()
	p.post("checkpoint", "", 200, "")
	p.beginStep()
	// finish ends the running step with a write, and begins the next.
	finish := func(file string) {
		p.write(file, "x")
		p.beginStep()
		podEventually(t, "the step is saved", func() bool { return job.report().Steps[len(p.results)-2].Generation != nil })
	}
	finish("data/sessions.jsonl")
	p.post("declare", fmt.Sprintf(`{"kind":"transcript","path":%q}`, filepath.Join(p.workspace, "talk")), 200, `"accepted":1`)
	finish("talk/log")
	finish("a")
	p.wantExit(p.Stop(), 0)
	steps := job.report().Steps
	if got := fmt.Sprint(steps[0].Changed, steps[1].Changed, steps[1].Calls[0].Arguments, steps[3].Calls[0].Arguments); got != `[data/sessions.jsonl] []{"command":"build"}` {
		t.Errorf("two steps' changes, and the arguments before and after a transcript was saved: %s", got)
	}
}
