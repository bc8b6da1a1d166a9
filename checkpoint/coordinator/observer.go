package coordinator

import (
	"time"

	"agent-sidecar/checkpoint"
)

// Observer is told what happens to a run's checkpoints, from the start of a
// pod to its end. Its methods may be called from several goroutines at once,
// and must not block. No lock is held meanwhile, so they may ask for the status. No record holds the contents of a file.
type Observer interface {
	// Watch is called once, with a function that returns the live picture at any time.
	Watch(func() Status)
	// Started is called after each try at making the workspace ready.
	Started(Startup)
	// Attempted is called when an attempt is over, well or badly.
	Attempted(Attempt)
	// Prepared is called after each run of the prepare command.
	Prepared(Preparation)
	// Refused is called once for each declaration that is not accepted.
	Refused(Refusal)
	// Pruned is called after each automatic pass of retention.
	Pruned(Pruning)
	// Fenced is called once, if a newer pod takes the run.
	Fenced(Fencing)
	// Stopped is called once, when the final checkpoint is over or was skipped.
	Stopped(Handoff)
}

// Outcome says how an attempt ended.
type Outcome string

// The outcomes.
const (
	OutcomeCommitted  Outcome = "committed"  // a new generation is in the store
	OutcomeUnchanged  Outcome = "unchanged"  // the newest generation already holds this state
	OutcomeSuperseded Outcome = "superseded" // read, but a newer read was uploaded in its place
	OutcomeFailed     Outcome = "failed"
)

// Attempt describes one read of the workspace and its upload.
type Attempt struct {
	Trigger checkpoint.Trigger
	// TraceID is that of the model request whose step this is, in hex, or "".
	TraceID string
	// The read lasts from Start to ReadEnd, and the upload from UploadStart to
	// End. UploadStart is zero if there was none.
	Start, ReadEnd, UploadStart, End time.Time
	// Deferred is how long the attempt had been due while the agent was busy.
	Deferred time.Duration

	Outcome Outcome
	// Generation holds this state, unless the attempt failed or was superseded.
	Generation uint64
	// Clean is whether no tool ran and no file moved during the read.
	Clean bool
	// Forced is whether the read went ahead after the agent had been busy for too long.
	Forced bool
	// Overran is whether tool calls gave up waiting for the read.
	Overran bool
	// Steps are those that the read holds, and those that were running. It is nil after a failed read.
	Steps *checkpoint.Steps

	Files, Bytes int64 // in the whole checkpoint
	ChangedFiles int64 // that had to be read
	StoredBytes  int64 // uploaded, after compression
	// Changes and MassDeletion are as in [checkpoint.UploadResult].
	Changes      *checkpoint.Changes
	MassDeletion *checkpoint.MassDeletion
	// Unreadable files keep their last good content, which makes the checkpoint
	// partial. Unstable ones kept changing while they were read.
	Unreadable, Unstable int64
	Problems             []checkpoint.Problem // the first few of both
	// Hints is zero where the attempt only sent an earlier read again.
	Hints checkpoint.HintReport

	// Stage, "read" or "upload", and Cause are set with Err. Cause is one of
	// "timeout", "too_large", "disk_full", "fenced", "workspace" and "store".
	Stage, Cause string
	Err          error
	// Failures counts the attempts that have failed in a row, this one included.
	Failures int
}

// StartOutcome says what a starting sidecar did with the workspace.
type StartOutcome string

// The outcomes of a start. After the last two the sidecar stays unready, and tries again.
const (
	StartFresh    StartOutcome = "fresh"    // the run has no checkpoint yet
	StartRestored StartOutcome = "restored" // the workspace was restored
	StartKept     StartOutcome = "kept"     // the sidecar restarted alone, and left the workspace as it is
	StartRefused  StartOutcome = "refused"  // the run has a history, and the workspace came filled
	StartFailed   StartOutcome = "failed"   // the store could not be read, or the restore failed
)

// Startup describes one try at making the workspace ready.
type Startup struct {
	Start, End time.Time
	Outcome    StartOutcome
	Try        int // from 1
	Err        error

	// The rest is set for StartRestored. StartKept repeats Generation, HandedOver, Lacks, Origin and Note from the pod's first start.
	Generation uint64
	// Newest is above Generation if newer generations were passed over.
	Newest  uint64
	SavedAt time.Time
	Trigger checkpoint.Trigger
	// Partial is whether some paths could not be read. Such a generation is not called clean.
	Clean, Partial bool
	Files, Bytes   int64
	// Lacks is how the workspace differs from the last pod's, or nil if it does not.
	Lacks *Losses
	// Origin is RUN or RUN@STEP if this start copied another run's state, and else "".
	Origin string
	// Steps are those of the restored generation, if it names them.
	Steps *checkpoint.Steps
	// Note is the path of the plain-text note for the agent, or "" if there is nothing to tell.
	Note string
	// OriginSteps are those of the other run that a fork begins with.
	OriginSteps checkpoint.StepSet
	// Conversation is the path of the messages that go with the restored steps, or "".
	Conversation string
	// Released is whether the last pod stopped in order, and HandedOver whether this one also has exactly what it had.
	Released, HandedOver bool
	// Interrupted is whether this finished a restore that an earlier process began.
	Interrupted bool
	// MovedAside is the directory that now holds what the workspace came with, or "".
	MovedAside string
}

// Preparation describes one run of the prepare command. Its output is not kept.
type Preparation struct {
	Start, End time.Time
	Trigger    checkpoint.Trigger
	// Err is set if the command failed or ran out of time. The attempt goes on regardless.
	Err error
}

// Refusal describes a declaration that was not accepted.
type Refusal struct {
	// Line is its line in the declarations file, or 0 if it came through the route.
	Line int
	// Path is as the agent wrote it, cut to a bounded length; it may be empty.
	Path string
	// Reason is one of "bad_line", "outside_roots", "too_many" and "unreadable_file".
	Reason string
	Err    error
}

// Pruning describes one automatic pass of retention.
type Pruning struct {
	Start, End  time.Time
	Generations int   // removed
	Bytes       int64 // of unused data deleted
	Err         error
}

// Fencing says that a newer pod has claimed the run. From then on this one
// saves nothing and refuses model requests.
type Fencing struct {
	Time time.Time
	Err  error // names the newer claim
}

// Final says what became of the final checkpoint.
type Final string

// The fates of the final checkpoint.
const (
	FinalSaved     Final = "saved"       // the attempt succeeded
	FinalPartial   Final = "partial"     // it succeeded, but some paths could not be read
	FinalNotNeeded Final = "not_needed"  // nothing can have changed since the last read, which is stored
	FinalSkipped   Final = "skipped"     // too little of the budget was left to start it; worth a warning
	FinalFailed    Final = "failed"      // the attempt failed or ran out of time
	FinalFenced    Final = "fenced"      // a newer pod has the run
	FinalNotReady  Final = "never_ready" // the workspace was never tied to the run, so there was nothing to save
)

// Handoff describes the end of a pod.
type Handoff struct {
	Start, End time.Time
	// Reason is "signal", "request" or "agent_exit".
	Reason string
	Final  Final
	// Safe is whether the store holds all the work. The exit code says the same.
	Safe bool
	// InTool is whether a tool was still at work. The next pod may then undo its changes.
	InTool bool
	// Generation is the newest that this sidecar stored or restored, or 0.
	Generation uint64
	// Budget is the time that the final checkpoint had, and Floor the least that it needs.
	Budget, Floor time.Duration
	// UnsavedSteps and Unsaved are the work that is lost if Safe is false; see [Status].
	UnsavedSteps int
	Unsaved      time.Duration
	Err          error
}

// State is what the coordinator is doing.
type State string

// The states.
const (
	StateStarting   State = "starting" // the workspace is not ready yet
	StateIdle       State = "idle"
	StateDue        State = "due"
	StateInFlight   State = "in_flight"
	StateFinalizing State = "finalizing"
	StateStopped    State = "stopped"
)

// Status is the live picture of a run's checkpoints.
type Status struct {
	State State `json:"state"`
	// Agent is "safe", "busy", "unknown" or "gone".
	Agent  string `json:"agent"`
	Fenced bool   `json:"fenced"`

	// Generation is the newest that this sidecar stored or restored, or 0.
	Generation uint64             `json:"generation"`
	Trigger    checkpoint.Trigger `json:"trigger,omitempty"`
	// Partial is whether some paths could not be read. Such a generation is not called clean.
	Clean   bool `json:"clean"`
	Partial bool `json:"partial"`
	// LastSuccess is when the workspace was last read, or restored, in a state that the store holds.
	LastSuccess time.Time `json:"last_success,omitzero"`
	// UnsavedSteps counts the tool steps begun since then, and UnsavedSince is
	// when the first of them began: the work that is lost if the pod dies now.
	UnsavedSteps int       `json:"unsaved_steps"`
	UnsavedSince time.Time `json:"unsaved_since,omitzero"`
	NextDue      time.Time `json:"next_due,omitzero"`

	// Failures counts the attempts that have failed in a row.
	Failures  int    `json:"failures"`
	LastError string `json:"last_error,omitempty"`

	// RestoredFrom is the generation that this pod started from, or 0, and
	// HandedOver whether it got exactly what the pod before it had. The rest is as in [Startup].
	RestoredFrom uint64  `json:"restored_from"`
	HandedOver   bool    `json:"handed_over"`
	Lacks        *Losses `json:"restore_lacks,omitempty"`
	Origin       string  `json:"origin,omitempty"`
}
