package fakemodel

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// bedrockEncoder reads InvokeModel, as for Claude, and Converse.
func bedrockEncoder(req *Request) encoder {
	rest, operation := path.Split(req.Path)
	_, model, found := strings.Cut(rest, "/model/")
	var enc encoder
	switch {
	case found && strings.HasPrefix(operation, "invoke"):
		readMessages(req)
		enc = invoke{anthropic: anthropic{req}}
	case found && strings.HasPrefix(operation, "converse"):
		readMessages(req)
		enc = converse{req: req}
	default:
		return nil
	}
	req.Model, _ = url.PathUnescape(strings.TrimSuffix(model, "/"))
	req.Stream = strings.HasSuffix(operation, "-stream")
	return enc
}

// bedrock is what its two protocols share. Their encoders write server-sent events, so that a
// turn's markers and rewrites work on text, and the player has those framed as they go out.
type bedrock struct{}

func (bedrock) headers(h http.Header, status int, stream bool) {
	h.Set("X-Amzn-Requestid", h.Get("Request-Id"))
	h.Del("Request-Id")
	if status > http.StatusOK {
		h.Set("X-Amzn-Errortype", cmp.Or(bedrockErrors[status], "InternalServerException")+":http://internal.amazon.com/coral/com.amazon.bedrock/")
	} else if stream {
		h.Set("Content-Type", "application/vnd.amazon.eventstream")
	}
}

var bedrockErrors = map[int]string{
	400: "ValidationException", 403: "AccessDeniedException", 404: "ResourceNotFoundException", 408: "ModelTimeoutException",
	424: "ModelErrorException", 429: "ThrottlingException", 503: "ServiceUnavailableException",
}

func (bedrock) refusal(status int) string {
	return `{"message":` + quote(cmp.Or(http.StatusText(status), "Overloaded")) + `}`
}

func (b bedrock) overload() string {
	return "event: serviceUnavailableException\n" + data(b.refusal(http.StatusServiceUnavailable))
}

// frames turns events into frames, by hand so that the mock and AWS's codec check each other.
// What does not begin as an event is left as it is.
func frames(events string, wrap func(name, payload string) (string, string)) string {
	if !strings.HasPrefix(events, "event: ") {
		return events
	}
	var out []byte
	for event := range strings.SplitSeq(strings.TrimSpace(events), "\n\n") {
		name, payload, _ := strings.Cut(strings.TrimPrefix(event, "event: "), "\ndata: ")
		kind := "exception"
		if !strings.HasSuffix(name, "Exception") {
			kind = "event"
			name, payload = wrap(name, payload)
		}
		var headers []byte
		for _, h := range [][2]string{{":" + kind + "-type", name}, {":content-type", "application/json"}, {":message-type", kind}} {
			const stringType = 7
			headers = append(append(append(headers, byte(len(h[0]))), h[0]...), stringType)
			headers = append(binary.BigEndian.AppendUint16(headers, uint16(len(h[1]))), h[1]...)
		}
		frame := binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload)))
		frame = binary.BigEndian.AppendUint32(frame, uint32(len(headers)))
		frame = binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))
		frame = append(append(frame, headers...), payload...)
		out = append(out, binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))...)
	}
	return string(out)
}

// padding is the member that Bedrock adds to every event, to hide the lengths of tokens.
const padding = `,"p":"abcdefghij"`

// invoke is Anthropic's Messages API, with each event in a chunk.
type invoke struct {
	anthropic
	bedrock
}

func (i invoke) overload() string { return i.bedrock.overload() }

func (i invoke) refusal(status int) string { return i.bedrock.refusal(status) }

func (i invoke) finish(o outcome) []string {
	metrics := `,"amazon-bedrock-invocationMetrics":{"inputTokenCount":` + itoa(o.input) + `,"outputTokenCount":` + itoa(o.output) + `}`
	return []string{i.anthropic.finish(o)[0], named("message_stop", metrics)}
}

func (invoke) frame(events string) string {
	return frames(events, func(_, payload string) (string, string) {
		return "chunk", `{"bytes":"` + base64.StdEncoding.EncodeToString([]byte(payload)) + `"` + padding + `}`
	})
}

type converse struct {
	bedrock
	req *Request
}

func (converse) frame(events string) string {
	return frames(events, func(name, payload string) (string, string) { return name, payload })
}

func (converse) event(name, fields string) string {
	return "event: " + name + "\n" + data("{"+fields+padding+"}")
}

func (c converse) open(int) string { return c.event("messageStart", `"role":"assistant"`) }

func (c converse) blockEvent(name string, b block, fields string) string {
	return c.event(name, `"contentBlockIndex":`+itoa(b.index)+fields)
}

func (converse) call(b block) string { return `"toolUseId":"` + b.id + `","name":` + quote(b.name) }

func (c converse) start(b block) string {
	if b.kind != toolCall {
		return ""
	}
	return c.blockEvent("contentBlockStart", b, `,"start":{"toolUse":{`+c.call(b)+`}}`)
}

func (c converse) delta(b block, piece string) string {
	delta := `"text":` + quote(piece)
	switch b.kind {
	case thinking:
		delta = `"reasoningContent":{` + delta + `}`
	case toolCall:
		delta = `"toolUse":{"input":` + quote(piece) + `}`
	}
	return c.blockEvent("contentBlockDelta", b, `,"delta":{`+delta+`}`)
}

func (c converse) signature() string { return `"signature":` + anthropic{c.req}.signature() }

func (c converse) stop(b block) string {
	stop := c.blockEvent("contentBlockStop", b, "")
	if b.kind == thinking {
		return c.blockEvent("contentBlockDelta", b, `,"delta":{"reasoningContent":{`+c.signature()+`}}`) + stop
	}
	return stop
}

func (converse) ending(o outcome) (reason, usage string) {
	return `"stopReason":` + anthropic{}.reason(o),
		`"metrics":{"latencyMs":1},"usage":{"inputTokens":` + itoa(o.input) + `,"outputTokens":` + itoa(o.output) + `,"totalTokens":` + itoa(o.input+o.output) + `}`
}

func (c converse) finish(o outcome) []string {
	reason, usage := c.ending(o)
	return []string{c.event("messageStop", reason), c.event("metadata", usage)}
}

func (c converse) whole(o outcome) string {
	var blocks []string
	for _, b := range o.blocks {
		content := `"text":` + quote(b.content)
		switch b.kind {
		case thinking:
			content = `"reasoningContent":{"reasoningText":{` + content + "," + c.signature() + `}}`
		case toolCall:
			content = `"toolUse":{` + c.call(b) + `,"input":` + b.content + `}`
		}
		blocks = append(blocks, "{"+content+"}")
	}
	reason, usage := c.ending(o)
	return `{"output":{"message":{"role":"assistant","content":[` + strings.Join(blocks, ",") + `]}},` + reason + "," + usage + "}"
}

// ping is an event that clients do not know. Converse has no heartbeat.
func (c converse) ping() string { return c.event("keepAlive", `"alive":true`) }
