package run

import (
	"cmp"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// An Event is one thing that happened. Exactly one of its bodies is set, or none if a later release wrote it.
//
// Only Message and Reply hold a prompt, an answer or a tool's result. docs/reference/checkpoint-format.md
// describes the stored form, which later releases must go on reading.
type Event struct {
	Time time.Time `json:"time"`

	Start      *Start      `json:"start,omitempty"`
	Request    *Request    `json:"request,omitempty"`
	Attempt    *Attempt    `json:"attempt,omitempty"`
	Answer     *Answer     `json:"answer,omitempty"`
	Release    *Release    `json:"release,omitempty"`
	Finish     *Finish     `json:"finish,omitempty"`
	Generation *Generation `json:"generation,omitempty"`
	Said       *Said       `json:"said,omitempty"`
	Alarm      *Alarm      `json:"alarm,omitempty"`
	Stop       *Stop       `json:"stop,omitempty"`
	// Sending is an estimate of a send that has begun. It counts if no Attempt follows.
	Sending *Attempt `json:"sending,omitempty"`
	// Transcribed names a step whose results are in the agent's transcript, or that has none to wait for.
	Transcribed int `json:"transcribed,omitempty"`
	// Storing is a generation whose record is about to be written. It counts if the next pod starts from it.
	Storing *Generation `json:"storing,omitempty"`
	// Text is an answer that an agent without tools may act on, and Effect says whether it did.
	Text   *Release `json:"text,omitempty"`
	Effect *Effect  `json:"effect,omitempty"`
	// Background lists the commands that are left running, whenever that changes.
	Background *[]Command `json:"background,omitempty"`
	// Secrets let a view mask the values that the pod has come to know.
	Secrets []secret.Mark `json:"secrets,omitempty"`
	// These come from the agent's supervisor. Stored says that all of its work is in the store.
	Launch  *Launch  `json:"launch,omitempty"`
	Exit    *Exit    `json:"exit,omitempty"`
	Wait    *Wait    `json:"wait,omitempty"`
	Restart *Restart `json:"restart,omitempty"`
	Stored  bool     `json:"stored,omitempty"`
	// Undo is never in the journal, since another process makes it. Told names the last that the model was told of.
	Undo *checkpoint.Undo `json:"-"`
	Told uint64           `json:"told,omitempty"`
	// These are the conversation, of which the state keeps nothing.
	Message *Message `json:"message,omitempty"`
	Sent    *Sent    `json:"sent,omitempty"`
	Reply   *Reply   `json:"reply,omitempty"`
	// Refused ends a call that was never sent, and Lapse the invocations that have long been silent. Only traces heed them.
	Refused *Answer `json:"refused,omitempty"`
	Lapse   bool    `json:"lapse,omitempty"`
	// Gap stands for events that are lost.
	Gap bool `json:"gap,omitempty"`
}

// after renumbers an event's steps, which were counted from 1 for want of the journal. A test finds any that it misses.
func (e Event) after(last int) Event {
	for _, step := range []*int{
		&e.Transcribed, &cmp.Or(e.Release, e.Text, new(Release)).Step, &cmp.Or(e.Finish, new(Finish)).Step,
		&cmp.Or(e.Effect, new(Effect)).Step, &cmp.Or(e.Alarm, new(Alarm)).Step,
	} {
		if *step != 0 {
			*step += last
		}
	}
	return e
}

// Start opens the events of one sidecar process.
type Start struct {
	Claim   uint64 `json:"-"` // from the name of the journal's object
	Host    string `json:"host"`
	Version string `json:"version"`
	// Command is the agent's, if the sidecar started it.
	Command []string `json:"command,omitempty"`
	// Masked is false for an earlier release, which stored secrets and no marks.
	Masked    bool              `json:"masked,omitempty"`
	Workspace string            `json:"workspace"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Key is that of the run's hashes.
	Key []byte `json:"key"`
	// Prices names the price table.
	Prices string `json:"prices"`
	// Outcome is "fresh", "restored", or "kept" if the sidecar restarted alone.
	Outcome coordinator.StartOutcome `json:"outcome"`
	// Generation is the one that was restored, or for "kept" the newest, and Steps are that generation's.
	Generation uint64            `json:"generation,omitempty"`
	Steps      *checkpoint.Steps `json:"steps,omitempty"`

	// Older journals have these in place of Steps: the steps that the generation
	// holds although no event had said so, and those that it lacks.
	Held        []int `json:"held,omitempty"`
	Interrupted []struct {
		Step  int   `json:"step"`
		Files Files `json:"files"`
	} `json:"interrupted,omitempty"`
}

// Request is the arrival of a model call that is part of the agent's work.
type Request struct {
	Call         int    `json:"call"`
	Conversation string `json:"conversation"`
	Thread
	// Tools is whether it declares any, Prompt whether it ends with a user's, and Results whether it finished a step.
	Tools   bool `json:"tools,omitempty"`
	Prompt  bool `json:"prompt,omitempty"`
	Results bool `json:"results,omitempty"`
	// Trace is nil in older journals.
	Trace *Tracing `json:"trace,omitempty"`
}

// A Thread is a point in a conversation, by which a later request is known to go on from an earlier one.
type Thread struct {
	// Session and Subagent are the ids that the agent sent, if any.
	Session  string `json:"session,omitempty"`
	Subagent string `json:"subagent,omitempty"`
	// Opening is a hash of the first message, and Bytes the request's size.
	Opening string `json:"opening,omitempty"`
	Bytes   int64  `json:"bytes,omitempty"`
}

// Said is what an agent says of itself, in a message to POST /_sidecar/agent-state.
type Said struct {
	State agents.State `json:"state"`
	// Session and Subagent narrow it. The agent's own word without them covers everything.
	Session  string `json:"session,omitempty"`
	Subagent string `json:"subagent,omitempty"`
	// Hook is whether it came as a hook's payload, and InTool whether that says that a tool has begun and not finished.
	Hook   bool `json:"hook,omitempty"`
	InTool bool `json:"in_tool,omitempty"`
	// Prompt is whether it is the hook for a user's prompt, whose reply reaches the model.
	Prompt bool `json:"-"`
}

// Effect says what a read of the workspace showed of the last text answer.
type Effect struct {
	// Step is the number that the answer gets, since files changed. It is 0 if none did.
	Step int `json:"step,omitempty"`
}

// Files says what became of an interrupted step's changes to the workspace.
type Files string

// The fates of those changes.
const (
	Undone  Files = "undone"
	Partial Files = "partial"
)

// An Attempt is one send of a model call, and what it is billed for.
type Attempt struct {
	// Call numbers the model calls of one process.
	Call         int           `json:"call"`
	Conversation string        `json:"conversation"`
	Start        time.Time     `json:"start"`
	Took         time.Duration `json:"took_ns"`
	Host         string        `json:"host"`
	// Model is the request's, and Served the answer's if that differs.
	Model  string `json:"model"`
	Served string `json:"served,omitempty"`
	Method string `json:"method"`
	// Cause is empty unless it failed.
	Cause string `json:"cause,omitempty"`

	// Tokens and Cost can be negative, where a cursor corrects the estimate for the send before it.
	Tokens    price.Tokens `json:"tokens"`
	Estimated bool         `json:"estimated,omitempty"`
	// Cost is in dollars, and nil if it is unknown.
	Cost *float64 `json:"cost"`
	// Parts share it out, and ReadRate is the price of one cached token. They need a price for the model.
	Parts    *price.Parts `json:"parts,omitempty"`
	ReadRate float64      `json:"read_rate,omitempty"`
	// Dearest means that the maker's dearest price stood in for the model's, and Guessed that any rate is an estimate.
	Dearest bool `json:"dearest,omitempty"`
	Guessed bool `json:"guessed,omitempty"`
	// Tier and InRegion are the terms that it was served under.
	Tier     string  `json:"tier,omitempty"`
	InRegion bool    `json:"in_region,omitempty"`
	Shares   []Share `json:"shares,omitempty"`
	// Outline is with the first send of a call that was billed.
	Outline *Outline `json:"outline,omitempty"`
}

// A Share is the part of an attempt that a separate pass used: an advisor's, or with no Model a compaction's.
type Share struct {
	Model  string       `json:"model,omitempty"`
	Tokens price.Tokens `json:"tokens"`
	Parts  price.Parts  `json:"parts"`
}

// An Answer ends a model call, well or badly.
type Answer struct {
	Call         int       `json:"call"`
	Conversation string    `json:"conversation"`
	Start        time.Time `json:"start"`
	Model        string    `json:"model"`
	// Side marks a call beside the agent's work, such as one for a title.
	Side    bool   `json:"side,omitempty"`
	Outcome string `json:"outcome"`
	Cause   string `json:"cause,omitempty"`
	// Status, RequestID and Error describe a failure. Error is the provider's code, or with the conversation all that the log says.
	Status    int    `json:"status,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	Error     string `json:"error,omitempty"`
	// Resets is when the provider says that it will serve again, after a failure.
	Resets time.Time `json:"resets,omitzero"`
	// CutShort and Empty are as in [proxy.Result].
	CutShort bool `json:"cut_short,omitempty"`
	Empty    bool `json:"empty,omitempty"`
	// TurnOver is whether the agent has nothing more to do.
	TurnOver   bool          `json:"turn_over,omitempty"`
	Recovering time.Duration `json:"recovering_ns,omitempty"`
	TraceID    string        `json:"trace_id,omitempty"`
	// Recoveries counts its retries and resumes, and Injected is whether a drill cut it.
	Spent      telemetry.TimeSplit `json:"spent,omitzero"`
	Recoveries int                 `json:"recoveries,omitempty"`
	Injected   bool                `json:"injected,omitempty"`
}

// Release is a step whose tool calls are about to reach the agent.
type Release struct {
	Step         int        `json:"step"`
	Call         int        `json:"call"`
	Conversation string     `json:"conversation"`
	TraceID      string     `json:"trace_id,omitempty"`
	Tools        []ToolCall `json:"tools"`
	// Thread is that of the request that it answers.
	Thread
}

// A ToolCall is one call of a step.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Hash is the same for calls that do the same.
	Hash string `json:"hash"`
	// Arguments holds their start, if they are kept, and Size their whole length.
	Arguments string `json:"arguments,omitempty"`
	Size      int    `json:"size"`
	// Masked is false where an earlier release stored the arguments with their secrets.
	Masked bool `json:"masked,omitempty"`
	// Sleeps is how long the call says that it will sleep, and Waits whether it waits for something else.
	Sleeps time.Duration `json:"sleeps_ns,omitempty"`
	Waits  bool          `json:"waits,omitempty"`
}

// Finish says that a step's results came back.
type Finish struct {
	// Step is 0 for the end of whatever an agent did with a text answer.
	Step int `json:"step"`
	// Took is in older journals, whose releases were written some time before the agent got the calls.
	Took time.Duration `json:"took_ns,omitempty"`
	// Results are in the order of the calls.
	Results []Result `json:"results,omitempty"`
	// Retracted is set if the calls never reached the agent after all.
	Retracted bool `json:"retracted,omitempty"`

	// brought are the results themselves, for spans that hold content.
	brought []*proxy.ToolResult
}

// A Result describes what a tool gave back. Hash is empty if the request did not show it.
type Result struct {
	Hash   string `json:"hash,omitempty"`
	Failed bool   `json:"failed,omitempty"`
}

// Generation is a state of the workspace that has reached the store.
type Generation struct {
	Number uint64 `json:"number"`
	// Parent is the generation that Changes lead on from, or 0 for the run's first.
	Parent  uint64    `json:"parent,omitempty"`
	Read    time.Time `json:"read"`
	Trigger string    `json:"trigger"`
	// Steps are those that it is the first to hold, and Running those that were under way.
	Steps   []int `json:"steps,omitempty"`
	Running []int `json:"running,omitempty"`
	// Busy is whether a tool was at work.
	Busy bool `json:"busy,omitempty"`
	// Changes leaves out directories and transcripts, and More counts what did not fit.
	Changes []Change `json:"changes,omitempty"`
	More    int      `json:"more,omitempty"`
	// Transcript is whether an agent's transcript was saved with it.
	Transcript bool `json:"transcript,omitempty"`
}

// A Change is a path that was "added", "removed", "modified", or given another "mode".
type Change struct {
	Path   string `json:"path"`
	Change string `json:"change"`
}

// An Alarm is something that the run's owner should know of.
type Alarm struct {
	Kind    telemetry.AlarmKind `json:"kind"`
	Message string              `json:"message"`
	Step    int                 `json:"step,omitempty"`
	// Limit is the key of the setting that it is about, if any.
	Limit string `json:"limit,omitempty"`
	// Halts is whether model calls are refused from here on.
	Halts bool `json:"halts,omitempty"`
}

// Stop closes the events of a process that ended in order.
type Stop struct {
	// Reason is "signal", "request", "agent_exit" or "not_started".
	Reason string `json:"reason"`
	// AgentDone is whether the agent had said that it was done.
	AgentDone bool `json:"agent_done,omitempty"`
	// AgentCode is the agent's exit code, in older journals, which have no [Exit].
	AgentCode *int `json:"agent_code,omitempty"`
	// Code is the sidecar's own: 0, or 3 if not all of the work is in the store.
	Code int `json:"code"`
}
