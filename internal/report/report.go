// Package report explains a run from its store alone, as text, JSON or one HTML page.
package report

import (
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
)

// State says how a run stands.
type State string

// The states.
const (
	Running  State = "running"
	Finished State = "finished"
	Failed   State = "failed"
	Stopped  State = "stopped" // by a signal, a limit or the loop alarm
	Died     State = "died"    // its last pod fell silent without stopping
)

// Summary is what a list of runs shows of each.
type Summary struct {
	State State `json:"state"`
	// Cause is a word for why, and Reason completes the state in a sentence.
	Cause     run.Cause `json:"cause,omitempty"`
	Reason    string    `json:"reason"`
	ExitCode  *int      `json:"exit_code"`
	Command   []string  `json:"command"`
	Workspace string    `json:"workspace"`
	// Ended is the last sign of life, in a run that goes on too.
	Started   time.Time `json:"started"`
	Ended     time.Time `json:"ended"`
	StepCount int       `json:"step_count"`
	Usage
}

// Usage is what model calls were billed for, failed attempts included.
type Usage struct {
	Tokens    Tokens `json:"tokens"`
	Estimated bool   `json:"tokens_estimated"`
	// Cost is nil if any part of it is unknown. Priced is then the rest, and Unpriced names the models.
	Cost     *float64 `json:"cost_usd"`
	Priced   float64  `json:"priced_usd"`
	Unpriced []string `json:"unpriced_models,omitempty"`
	// CostEstimated is whether any count or rate is. Dearest names the models that were counted at their maker's dearest price.
	CostEstimated bool     `json:"cost_estimated"`
	Dearest       []string `json:"dearest_models,omitempty"`
}

// Tokens counts tokens. Input includes the cached ones.
type Tokens struct {
	Input      int64 `json:"input"`
	Output     int64 `json:"output"`
	CacheRead  int64 `json:"cache_read"`
	CacheWrite int64 `json:"cache_write"`
}

// A Report is all that is known of a run. Its JSON form is a contract.
type Report struct {
	RunID string `json:"run_id"`
	Summary
	// Task is the first prompt and Answer the last turn's, if Conversation says that it was recorded.
	Task         string `json:"task"`
	Answer       string `json:"answer"`
	Conversation bool   `json:"conversation_recorded"`
	// Journal is "whole", "damaged", or "none" for a run that has only generations.
	Journal string `json:"journal"`
	// Notes say what the report lacks.
	Notes  []string `json:"notes"`
	Prices string   `json:"prices"`

	// These count the time in which at least one model call, or one tool, was under way.
	ModelSeconds float64 `json:"model_seconds"`
	ToolSeconds  float64 `json:"tool_seconds"`
	// CacheHitRate is the share of input tokens that were read from a cache.
	CacheHitRate float64           `json:"cache_hit_rate"`
	Recoveries   Recoveries        `json:"recoveries"`
	Labels       map[string]string `json:"labels"`
	Bill

	Pods        []Pod         `json:"pods"`
	Restarts    []Restart     `json:"restarts"`
	Alarms      []Alarm       `json:"alarms"`
	Undos       []Undo        `json:"undos"`
	Interrupted []Interrupted `json:"interrupted"`
	FailedCalls []FailedCall  `json:"failed_calls"`
	Turns       []Turn        `json:"turns"`
	Steps       []Step        `json:"steps"`
	ModelCalls  []ModelCall   `json:"model_calls"`
	Generations []Generation  `json:"generations"`
	Commits     []Commit      `json:"commits"`
	// Diff is the whole run's, where it was asked for. DiffOmitted says what it lacks.
	Diff        []Patch `json:"diff,omitempty"`
	DiffOmitted string  `json:"diff_omitted,omitempty"`

	differ Differ
	stored *checkpoint.Run
	whole  span
	// folds reports whether a path is git's own, or ignored by it.
	folds func(string) bool
}

// Recoveries weighs what recovery saved against what it cost.
type Recoveries struct {
	// Saved counts the model calls that ended well after a failure, and Lost those that were given up.
	Saved int `json:"calls_saved"`
	Lost  int `json:"calls_lost"`
	// StepsRestored counts the steps that a new pod did not have to do again.
	StepsRestored int `json:"steps_restored"`
	// The rest is the price: the failed attempts, the time that they took, and their usage.
	FailedAttempts int     `json:"failed_attempts"`
	Seconds        float64 `json:"seconds"`
	Usage
}

// A Pod is one life of the sidecar.
type Pod struct {
	Host     string    `json:"host"`
	Version  string    `json:"version"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended"`
	Restored uint64    `json:"restored_generation,omitempty"`
	State    State     `json:"state"`
	Cause    run.Cause `json:"cause,omitempty"`
	Reason   string    `json:"reason"`
	// ExitCode is that of run or wrap if it is known and not 0, and else the sidecar's.
	ExitCode *int `json:"exit_code"`
}

// An Alarm is a warning that the run raised.
type Alarm struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Message string    `json:"message"`
	Step    int       `json:"step,omitempty"`
}

// A Step is one answer with tool calls, or one without after which files changed.
type Step struct {
	Step int `json:"step"`
	// Turn counts the prompts that the run has had, in all its conversations.
	Turn         int    `json:"turn,omitempty"`
	Conversation string `json:"conversation"`
	// State is "finished", "running", "interrupted", or "unfinished" if its result never came.
	State    string    `json:"state"`
	Released time.Time `json:"released"`
	// Undone is whether the user has taken its changes back.
	Undone bool `json:"undone,omitempty"`
	// Seconds is nil unless it finished.
	Seconds *float64 `json:"seconds"`
	// Words are the model's. Compacted is whether the agent had just replaced its history by a shorter one.
	Words     string `json:"words,omitempty"`
	Compacted bool   `json:"compacted,omitempty"`
	// ModelSeconds and Cost are those of the model call that asked for it.
	ModelSeconds *float64 `json:"model_seconds"`
	Cost         *float64 `json:"cost_usd"`
	TraceID      string   `json:"trace_id,omitempty"`
	Calls        []Call   `json:"calls"`

	// Generation is the first that holds the step, or nil.
	Generation *uint64  `json:"generation"`
	Changed    []string `json:"changed"`
	// Folded counts the paths at the end of Changed that are git's own, or that it ignores.
	Folded int `json:"folded,omitempty"`
	// ChangesUnknown is set if no earlier state was saved to compare with. Changed is then empty.
	ChangesUnknown bool `json:"changes_unknown,omitempty"`
	// MoreChanged counts the paths that the journal had no room for.
	MoreChanged int `json:"more_changed,omitempty"`
	// SharedWith lists the steps that ran between the same two checkpoints. Changed holds their paths too.
	SharedWith []int `json:"shared_with,omitempty"`
	// Diff and Commits are there only where a diff was asked for.
	Commits []Commit `json:"commits,omitempty"`
	Diff    []Patch  `json:"diff,omitempty"`

	end time.Time
	span
}

// A Call is one tool call.
type Call struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments holds their first 2 KiB, and Gist the command or path among them.
	Arguments string `json:"arguments,omitempty"`
	Gist      string `json:"gist,omitempty"`
	// Omitted says why there are none, or not all.
	Omitted string `json:"omitted,omitempty"`
	Failed  bool   `json:"failed"`
	// Result is nil unless it was recorded. Shortened is whether it lacks its middle, which --step shows.
	Result    *string `json:"result,omitempty"`
	Shortened bool    `json:"result_shortened,omitempty"`
}

// Interrupted is a call that was released, and is not finished in the generation that a new pod gets.
type Interrupted struct {
	Step int `json:"step"`
	Call
	// Files is "undone" or "partial".
	Files string `json:"files"`
	// UntilRestore is set while its changes are still in the workspace, which a restore would take back.
	UntilRestore bool `json:"until_restore,omitempty"`
	// RepeatedIn is the first later step that made the same call.
	RepeatedIn int `json:"repeated_in,omitempty"`
	pod        int
}

// A ModelCall is one request of the agent's.
type ModelCall struct {
	Conversation string    `json:"conversation"`
	Model        string    `json:"model"`
	Start        time.Time `json:"start"`
	End          time.Time `json:"end"`
	Outcome      string    `json:"outcome"`
	Cause        string    `json:"cause,omitempty"`
	Status       int       `json:"status,omitempty"`
	// Step is the one that it led to, if any.
	Step    int    `json:"step,omitempty"`
	TraceID string `json:"trace_id,omitempty"`
	Usage
	Failures []Failure `json:"failed_attempts,omitempty"`
}

// A Failure is an attempt that failed.
type Failure struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Cause string    `json:"cause"`
}

// A Generation is a checkpoint that was committed. Retention may have removed it since.
type Generation struct {
	Number  uint64    `json:"generation"`
	Time    time.Time `json:"time"`
	Trigger string    `json:"trigger"`
}
