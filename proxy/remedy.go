package proxy

import "agent-sidecar/proxy/internal/dialect"

// The obstacles that the relay itself finds. Dialects name others.
const (
	unknownProtocol = "unknown_protocol"
	resumeRefused   = "resume_refused"
	continuationOff = "continuation_off"
	timedOut        = "timed_out"
	clientTimeout   = "client_timeout"
	noMemory        = "no_memory"
	// unjoined is no obstacle, but has a remedy: the budget went on continuations that did not fit.
	unjoined = "unjoined"
)

// remedy says what would have let the sidecar recover, or is empty if nothing would.
func remedy(obstacle string) string {
	const hold = "; with --hold 10m the sidecar would retry it instead"
	switch obstacle {
	case "", unknownProtocol, clientTimeout, "upstream_forbids_retry", "answer_finished", dialect.PassiveRequest, dialect.MayHaveArrived, "no_event_id":
		return ""
	case unjoined:
		return "no second generation could be joined to the text already delivered" + hold
	case dialect.ServerTool:
		return "it was not sent again, since a server-side tool may have run; set repeat_server_tools: true on the route to allow that"
	case dialect.StoredResponse:
		return "the server keeps its own copy of this answer, which a continuation would not match; send the history or previous_response_id in place of a conversation, or use --hold 10m"
	case continuationOff:
		return "the route has continuation: false; set it to true, or use --hold 10m"
	case timedOut:
		return "it was not sent again, since the model may still be at work; raise --response-timeout, or stream the call"
	case noMemory:
		return "there was no memory left to resume it; raise --max-buffered-bytes"
	case "unfinished_block_released":
		return "reasoning or another block that was delivered unfinished cannot be continued; use --hold 10m, or leave out --live-reasoning"
	case "tool_call_released":
		return "part of a tool call had been delivered; raise --max-hold-bytes and --max-buffered-bytes"
	}
	return "this answer cannot be resumed once it has begun (" + obstacle + ")" + hold
}

// addRemedy adds an obstacle's remedy to the words for the agent. A refusal is the upstream's, and stays as it came.
func (f *failure) addRemedy(obstacle string) {
	advice := remedy(obstacle)
	switch {
	case advice == "" || f.header != nil && !f.inBand:
	case f.UpstreamMessage == "":
		f.UpstreamMessage = f.Words() + ": " + advice
	default:
		f.UpstreamMessage += " (agent-sidecar: " + advice + ")"
		if f.inBand {
			f.Body = string(dialect.Doc(f.body).SetString("error.message", f.UpstreamMessage))
			f.body = f.Body
		}
	}
}
