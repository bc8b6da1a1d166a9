package responses

import (
	"encoding/json"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Whatever a store holds as a join, what is mended with it stays JSON.
func FuzzJoins(f *testing.F) {
	record := joinRecord("resp_1", "resp_2", `[{"id":"rs_1","type":"reasoning"},{"id":"msg_1","type":"message","content":[]}]`)
	f.Add(record, `{"previous_response_id":"resp_1","input":"Go on."}`)
	f.Add(record, `{"input":[{"id":"rs_1"},{"type":"item_reference","id":"msg_1"},{"id":"msg_1","role":"assistant"}]}`)
	f.Fuzz(func(t *testing.T, record []byte, body string) {
		var joins Joins
		if joins.Add(record) != nil || !json.Valid([]byte(body)) {
			return
		}
		if mended := joins.Body(dialect.Request{Request: upstream.Request{Body: upstream.Body{body}}}); mended != nil && !json.Valid([]byte(mended.String())) {
			t.Errorf("the request became %s", mended.String())
		}
		if _, mend := joins.Path(upstream.Request{Method: http.MethodGet, Path: "/v1/responses/resp_1"}); mend != nil {
			if answer := mend(`{"id":"resp_2","output":[]}`); !json.Valid([]byte(answer)) {
				t.Errorf("the answer became %s", answer)
			}
		}
	})
}

func TestAForgottenJoinIsFreed(t *testing.T) {
	const size = 1 << 20
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	output := `[{"type":"message","text":"` + strings.Repeat("x", size) + `"}]`
	var joins Joins
	before := heap()
	for i := range 2*maxJoinBytes/size - 8 {
		if err := joins.Add(joinRecord(strconv.Itoa(i), "stored", output)); err != nil {
			t.Fatal(err)
		}
	}
	if kept := heap() - before; kept > maxJoinBytes+4*size {
		t.Errorf("%d MiB are kept", kept/size)
	}
	runtime.KeepAlive(&joins)
}
