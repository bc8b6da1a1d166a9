package proxy

import (
	"cmp"

	"agent-sidecar/proxy/internal/dialect/responses"
)

// Joins remembers the stored OpenAI responses that were joined from two generations, so
// that later requests which name them work. The zero value is ready, and lasts as long as the process.
type Joins struct {
	// Save, if set, is given each new record before the agent has the end of that answer, and should
	// return soon. A record holds the answer. Give it to Add in the process that follows this one.
	Save func(record []byte)

	known responses.Joins
}

// Add takes a record that Save was given.
func (j *Joins) Add(record []byte) error { return j.known.Add(record) }

func (j *Joins) remember(record []byte) {
	if j.Add(record) == nil && j.Save != nil {
		j.Save(record)
	}
}

// mend puts right what a request says of joined responses.
func (j *Joins) mend(in *inbound, memory *account) *failure {
	if in.passthrough() {
		in.original.Path, in.mendAnswer = j.known.Path(in.original)
		in.request.Path = in.original.Path
		return nil
	}
	if in.record.Protocol != ProtocolResponses {
		return nil
	}
	pieces := j.known.Body(in.request)
	if pieces == nil {
		return nil
	}
	body, f := memory.join(pieces)
	in.request.Body = []string{body}
	in.original = in.request.Request
	memory.free(forRequest)
	return cmp.Or(f, in.keep(memory))
}
