package invoke

import (
	"encoding/base64"
	"io"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/eventstream"
)

// chunks is the framing in which a frame named "chunk" holds one event in base64.
// An Event has the name and data of that inner one, and the bytes of the frame.
type chunks struct{ eventstream.Framing }

func (c chunks) Append(out []byte, _, data string) []byte {
	return c.Framing.Append(out, "chunk", `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(data))+`"}`)
}

func (c chunks) NewReader(src io.Reader, limit int) framing.Reader {
	return chunkReader{c.Framing.NewReader(src, limit)}
}

type chunkReader struct{ framing.Reader }

func (r chunkReader) Next() (framing.Event, error) {
	ev, err := r.Reader.Next()
	if ev.Name != "chunk" {
		return ev, err
	}
	inner, err := base64.StdEncoding.DecodeString(gjson.Get(ev.Data, "bytes").Str)
	ev.Data = string(inner)
	if ev.Name = gjson.Get(ev.Data, "type").Str; err != nil {
		ev.Name = eventstream.Corrupt
	}
	return ev, nil
}
