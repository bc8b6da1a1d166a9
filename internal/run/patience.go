package run

import (
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run/journal"
)

// A step writes the journal twice: before its release, and before its commit. Other events go with one of those if they can.
const (
	// linger lets events that come together share a write.
	linger = 25 * time.Millisecond
	// sendWait is how long a send may be under way before the store must know of it, unless a commit is coming.
	sendWait = 200 * time.Millisecond
	// stepWait is for an event that a release or a commit is about to follow.
	stepWait = 500 * time.Millisecond
	// bucketWait is for one that only confirms what the last write said. Its write comes before a look at the claim would.
	bucketWait = 4 * time.Second
)

// patience returns how long an event that is about to be folded in may wait for a write.
func (r *Recorder) patience(e Event) time.Duration {
	s := &r.state
	switch {
	case e.Request != nil, e.Refused != nil, e.Text != nil, e.Transcribed != 0, e.Message != nil, e.Sent != nil && len(s.Open) == 0, e.Reply != nil,
		e.Effect != nil && e.Effect.Step == 0, e.Said != nil && e.Said.Hook && e.Said.State == agents.Busy:
		return journal.NoHurry // they tell a later pod nothing until something comes of them
	case e.Sending != nil && len(s.Open) == 0:
		return sendWait
	case e.Sending != nil, e.Sent != nil, e.Finish != nil, e.Effect != nil, e.Background != nil, e.Attempt != nil && e.Attempt.Cause == "":
		return stepWait
	case !r.opts.Store.Remote():
	case e.Answer != nil && e.Answer.Cause == "" && s.stepOf(e.Answer.Call) != nil,
		e.Generation != nil && len(e.Generation.Steps) > 0 && (len(s.InFlight) > 0 || len(s.Open) > len(e.Generation.Steps)):
		return bucketWait
	}
	return linger
}
