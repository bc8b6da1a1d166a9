package invoke

import (
	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing"
)

// opaque is a call to a profile that turns out not to be Claude's. Its chunks are passed
// on unread, so it is retried only until the first.
type opaque struct{ dialect.Base }

func (*opaque) Read(raw framing.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Content}
	if dialect.Doc(raw.Data).Get("amazon-bedrock-invocationMetrics").Exists() { // Bedrock adds it to any model's last chunk
		ev.Ends = dialect.Finish
	}
	return ev
}

func (*opaque) Write(out []byte, ev *dialect.Event) []byte { return append(out, ev.Raw...) }

func (o *opaque) KeepAlive(out []byte) []byte { return bedrock.KeepAlive(out, o.Req.Header) }

func (*opaque) Resume(dialect.Cut) (dialect.Resumption, string) {
	return dialect.Resumption{}, dialect.UnreadableBody
}
