//go:build interop

package death_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/internal/testkit/sidecartest"
)

type scenario struct {
	conversations int
	thinks        time.Duration // before each answer
	faulty        bool
}

func (s scenario) String() string {
	store := "healthy"
	if s.faulty {
		store = "faulty"
	}
	return fmt.Sprintf("%v model, %s store", s.thinks, store)
}

// A job is one run, whose pods come and go.
type job struct {
	scenario
	t *testing.T
	// direct is the store without its faults.
	store, direct string
	run           *checkpoint.Run // read past the faults
}

func newJob(t *testing.T, bucket, id string, s scenario, seed uint64) *job {
	store, err := checkpoint.Open(t.Context(), bucket)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	run, err := store.Run(id)
	must(t, err)
	j := &job{s, t, bucket, bucket, run}
	if s.faulty {
		j.store = withFaults(t, bucket, seed)
	}
	return j
}

// A sidecar has just become ready on new volumes. Its fields are what it started with.
type sidecar struct {
	*sidecartest.Sidecar
	workspace    string
	files        map[string]string
	status       coordinator.Status
	handedOver   bool
	note         string
	conversation gjson.Result
}

func serve(t *testing.T, args ...string) sidecar {
	s, state := sidecar{workspace: t.TempDir()}, t.TempDir()
	s.Sidecar = binary.Serve(t, miniotest.Env(), append(args, "--workspace", s.workspace, "--state-dir", state)...)
	s.WaitReady()

	_, status := s.Admin("/status")
	must(t, json.Unmarshal([]byte(status), &struct{ Checkpoints *coordinator.Status }{&s.status}))
	variables, err := os.ReadFile(filepath.Join(state, "agent", "start.env"))
	must(t, err)
	s.handedOver = strings.Contains(string(variables), "SIDECAR_HANDED_OVER=true\n")
	if _, path, _ := strings.Cut(string(variables), "SIDECAR_RESUME_NOTE="); path != "\n" {
		note, err := os.ReadFile(strings.Trim(path, "'\n"))
		must(t, err)
		s.note = string(note)
	}
	_, rest, _ := strings.Cut(string(variables), "SIDECAR_CONVERSATION=")
	if path, _, _ := strings.Cut(rest, "\n"); path != "" {
		conversation, err := os.ReadFile(strings.Trim(path, "'"))
		must(t, err)
		s.conversation = gjson.ParseBytes(conversation)
	}
	s.files = readFiles(t, s.workspace)
	return s
}

// A pod is a job's sidecar, with a model of its own.
type pod struct {
	*job
	sidecar
	began  time.Time
	ledger ledger
	// finished and answered are as in [death].
	finished, answered []atomic.Int64

	// startedWith counts the steps in each conversation's transcript, and held has those of the restored record.
	startedWith []int
	held        checkpoint.StepSet
}

func (j *job) start() *pod {
	t := j.t
	p := &pod{job: j, began: time.Now(), ledger: ledger{calls: map[string]*charge{}}, finished: make([]atomic.Int64, j.conversations), answered: make([]atomic.Int64, j.conversations)}
	p.sidecar = serve(t, "--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(p.answer)).URL, "--store", j.store, "--run-id", j.run.ID(),
		"--journal-arguments", "--prices", dollarAToken)
	if p.status.RestoredFrom > 0 {
		g, err := j.run.Generation(t.Context(), p.status.RestoredFrom)
		must(t, err)
		p.held = g.Steps.Held
	}
	for conversation := range j.conversations {
		steps := strings.Count(p.files[transcriptFile(conversation)], "\n")
		p.startedWith = append(p.startedWith, steps)
		p.finished[conversation].Store(int64(steps))
	}
	return p
}

func (p *pod) answer(r fakemodel.Request) fakemodel.Turn {
	var conversation int
	_, _ = fmt.Sscanf(r.Messages[0].Text, task, &conversation)
	p.finished[conversation].Store(int64(r.Steps()))
	time.Sleep(p.thinks)
	return p.ledger.count(traceID(conversation, r.Steps()), fakemodel.Say(words).Call("work", fmt.Sprintf(`{"conversation":%d,"step":%d}`, conversation, r.Steps()+1)))
}

// workAndDie runs the agent and the database's writer, until a random instant.
func (p *pod) workAndDie(random *rand.Rand) death {
	t := p.t
	d := death{pod: p, killed: random.IntN(3) > 0, writerOutlived: random.IntN(2) == 0}
	agent, killAgent := context.WithCancel(t.Context())
	writer, killWriter := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { writeDatabase(writer, t, p.workspace) })
	for conversation := range p.conversations {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() { p.converse(agent, conversation, own) })
	}
	time.Sleep(upTo(random, 2*time.Second+3*p.thinks))

	if d.at = time.Now(); d.killed {
		p.Kill()
	}
	if killAgent(); !d.writerOutlived {
		killWriter()
		running.Wait()
	}
	if !d.killed {
		code := p.Stop()
		if d.saved = code == 0; !d.saved && !p.faulty {
			t.Errorf("the sidecar exited with %d", code)
		}
	}
	killWriter()
	running.Wait()

	for conversation := range p.conversations {
		d.finished = append(d.finished, int(p.finished[conversation].Load()))
		d.answered = append(d.answered, int(p.answered[conversation].Load()))
	}
	var err error
	d.files = readFiles(t, p.workspace)
	d.rows, err = checkDatabase(p.workspace)
	must(t, err)
	if d.committed, err = p.run.Generations(t.Context()); !errors.Is(err, checkpoint.ErrNotFound) {
		must(t, err)
	}
	return d
}

// readFiles leaves out the database.
func readFiles(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range slices.DeleteFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), databaseName) }) {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		files[entry.Name()] = string(content)
	}
	return files
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
