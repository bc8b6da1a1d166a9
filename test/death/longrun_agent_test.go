//go:build interop

package death_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// window is how many steps a request holds, as if the rest had been compacted.
	window = 8
	// slots is how many files the steps write in turn.
	slots = 50
	// A call waits for its journal entry for journalWait. After a longer write none waits until the
	// store has caught up, which is allowed slowFor.
	journalWait = 500 * time.Millisecond
	slowFor     = 3 * time.Second
)

// A worker is one conversation, whose files follow from its calls alone. It outlives the pods, so it knows what each lost.
type worker struct {
	model *billingModel
	// calls holds the id of each step that the workspace has, and ran those of every pod.
	calls, ran []string
	// late holds the calls that the sidecar may have released without waiting for the journal.
	late   map[string]bool
	slowAt time.Time
	// requests counts those sent, and unanswered holds those that a death cut short.
	requests   int
	unanswered map[int]bool
}

// filesAfter returns what the workspace must hold after these calls.
func filesAfter(calls []string) map[string]string {
	files, steps := map[string]string{}, len(calls)
	for step := max(steps-slots, 0) + 1; step <= steps; step++ {
		files[slotFile(step)] = stepContent(0, step)
	}
	if steps > 0 {
		files[transcriptFile(0)], files[stepFile(0, steps)] = strings.Join(calls, "\n")+"\n", calls[steps-1]
	}
	return files
}

func slotFile(step int) string { return fmt.Sprint("slot-", step%slots) }

// step asks for the next call, checks the answer and runs the call.
func (w *worker) step(ctx context.Context, s sidecar) error {
	step := len(w.calls) + 1
	w.requests++
	header := traced(w.requests, step-1)
	header.Set(callHeader, fmt.Sprintf(callFormat, w.requests, step))
	answer, err := s.send(ctx, header, fmt.Sprintf(task, 0), w.calls[max(len(w.calls)-window, 0):])
	if err != nil {
		w.unanswered[w.requests] = true
		return err
	}
	if answer.Text != stepText(step) || len(answer.Calls) != 1 || answer.Calls[0].Arguments != stepArguments(step) || answer.Finish != "tool_use" {
		return fmt.Errorf("%w for step %d: %+v", errWrong, step, answer)
	}
	id := answer.Calls[0].ID
	if time.Since(w.model.bill(w.requests).ended) >= journalWait {
		w.slowAt = time.Now()
	}
	if time.Since(w.slowAt) < slowFor {
		w.late[id] = true
	}
	w.calls, w.ran = append(w.calls, id), append(w.ran, id)
	return runStep(s.workspace, step, id)
}

// finish sends the last results, for the model's last words.
func (w *worker) finish(ctx context.Context, s sidecar) error {
	w.requests++
	header := traced(w.requests, len(w.calls))
	header.Set(callHeader, fmt.Sprintf(callFormat, w.requests, 0))
	_, err := s.send(ctx, header, fmt.Sprintf(task, 0), w.calls[max(len(w.calls)-window, 0):])
	return err
}

var errWrong = errors.New("a wrong answer")

// runStep rewrites a file, adds one, removes one and appends to one.
func runStep(dir string, step int, id string) error {
	transcript, err := os.OpenFile(filepath.Join(dir, transcriptFile(0)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.WriteFile(filepath.Join(dir, slotFile(step)), []byte(stepContent(0, step)), 0o600),
		os.WriteFile(filepath.Join(dir, stepFile(0, step)), []byte(id), 0o600),
		os.RemoveAll(filepath.Join(dir, stepFile(0, step-1))),
	)
	_, appendErr := fmt.Fprintln(transcript, id)
	return errors.Join(err, appendErr, transcript.Close())
}

// carryOn goes back to the steps that a new pod has, and returns the calls that it lacks.
func (w *worker) carryOn(s sidecar) (lost []string, err error) {
	steps := strings.Count(s.files[transcriptFile(0)], "\n")
	if steps > len(w.calls) {
		return nil, fmt.Errorf("the transcript has %d steps of %d", steps, len(w.calls))
	}
	w.calls, lost = w.calls[:steps], slices.Clone(w.calls[steps:])
	want := filesAfter(w.calls)
	if maps.Equal(s.files, want) {
		return lost, nil
	}
	// On a machine so busy that a read outlasts the hold, a tool runs during it.
	if !strings.Contains(s.note, "may be partial") {
		return nil, fmt.Errorf("the workspace is not that of step %d, and the note does not say so: %s", steps, s.note)
	}
	for name := range s.files {
		err = errors.Join(err, os.Remove(filepath.Join(s.workspace, name)))
	}
	for name, content := range want {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.workspace, name), []byte(content), 0o600))
	}
	return lost, err
}
