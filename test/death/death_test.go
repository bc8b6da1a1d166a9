//go:build interop

// Package death_test kills the real binary at random instants, and checks what the next pod gets.
package death_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/internal/testkit/sidecartest"
)

var (
	deaths = flag.Int("deaths", 20, "how many pods die")
	seed   = flag.Uint64("seed", 1, "decides the scenarios, the faults and the instants")

	binary sidecartest.Binary
)

const deathsInARun = 5

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

func TestDeaths(t *testing.T) {
	miniotest.Setenv(t)
	bucket := miniotest.Start(t).NewBucket(t)
	figures := new(tally)
	t.Cleanup(func() { t.Log(figures) })
	for n := range (*deaths + deathsInARun - 1) / deathsInARun {
		s := scenario{conversations: 1 + (n+n/4)%4, thinks: time.Duration(n%2) * time.Second, faulty: n%4 >= 2}
		t.Run(fmt.Sprintf("%d/%d conversations, %s", n, s.conversations, s), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(n)))
			j := newJob(t, bucket, fmt.Sprint("run", n), s, random.Uint64())
			p := j.start()
			for range deathsInARun {
				d := p.workAndDie(random)
				p = j.start()
				check(t, d, p)
				figures.add(s, d, p)
			}
		})
	}
}

// check compares a new pod, before its agent has begun, with the one that died.
func check(t *testing.T, d death, next *pod) {
	t.Helper()
	fail := func(format string, args ...any) {
		t.Helper()
		t.Fatalf("after %s: %s\nthe note:\n%s", d, fmt.Sprintf(format, args...), next.note)
	}
	has := next.startedWith

	// Every step whose checkpoint was committed is there, by the agent's account and by the records'.
	for _, g := range d.committed {
		if conversation, steps, ok := parseTrace(g.TraceID); ok && has[conversation] < steps {
			fail("generation %d was read after step %d of conversation %d, of which the new pod has %d", g.Number, steps, conversation, has[conversation])
		}
		if lost := g.Steps.Held.Without(next.held); len(lost) > 0 {
			fail("generation %d holds the steps %v, and the restored one does not", g.Number, lost)
		}
	}
	if claimed, found := next.held.Len()-d.pod.held.Len(), sum(has)-sum(d.pod.startedWith); found < claimed {
		fail("the restored generation claims %d more steps, and the transcripts have %d", claimed, found)
	}
	var halfDone bool
	for conversation, steps := range has {
		for step := 1; step <= steps; step++ {
			if next.files[stepFile(conversation, step)] != stepContent(conversation, step) && !next.status.Lacks.LostWork() {
				fail("%s is not what its step wrote", stepFile(conversation, step))
			}
		}
		// A marker that an earlier pod left behind was owned up to then.
		marker, found := next.files[markerFile(conversation)]
		halfDone = halfDone || found && marker != d.pod.files[markerFile(conversation)]
	}

	rows, err := checkDatabase(next.workspace)
	if err != nil {
		fail("the database is corrupt: %v", err)
	}

	if err := checkAccount(d, next); err != nil {
		fail("%v", err)
	}

	// The flags tell the truth.
	same := maps.Equal(next.files, d.files)
	switch {
	case halfDone && (next.status.Clean || !strings.Contains(next.note, "may be partial")):
		fail("a tool's work is half done, and the status is %+v", next.status)
	case next.handedOver && (!d.saved || !same || !d.writerOutlived && rows != d.rows):
		fail("SIDECAR_HANDED_OVER is true; the files are the same: %t; %d rows of %d", same, rows, d.rows)
	case !same && next.status.RestoredFrom > 0 && !strings.Contains(next.note, "not exactly"):
		fail("the workspace differs, and the note does not say so")
	case d.saved && d.uncommitted(next).finished > 0:
		fail("the stop was called safe, and the new pod has the steps %v of %v", has, d.finished)
	}
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// A death is how a pod ended, and what it had by then.
type death struct {
	pod    *pod
	at     time.Time
	killed bool // by SIGKILL, and else by SIGTERM
	saved  bool // it exited with 0
	// writerOutlived is whether the database was still being written during the stop.
	writerOutlived bool
	// finished counts each conversation's steps whose results had reached the
	// model, and answered those after which the agent had the model's next answer too.
	finished, answered []int
	files              map[string]string
	rows               int
	committed          []checkpoint.Generation
}

func (d death) String() string {
	if d.killed {
		return "SIGKILL"
	}
	return "SIGTERM"
}

type loss struct{ finished, answered int }

func (d death) uncommitted(next *pod) (l loss) {
	for conversation, has := range next.startedWith {
		l.finished += max(d.finished[conversation]-has, 0)
		l.answered += max(d.answered[conversation]-has, 0)
	}
	return l
}
