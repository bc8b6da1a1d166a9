package responses

import (
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// maxJoinBytes bounds what Joins keeps. Past it, the oldest are forgotten.
const maxJoinBytes = 32 << 20

// Joins knows the stored responses that were joined from two generations.
//
// The agent has such a response under the first generation's ids, of which the
// server has stored nothing. It has stored the second, which has only the rest
// of the text. So a later request that names either must be put right.
type Joins struct {
	mu        sync.RWMutex
	responses map[string]join   // by the id that the agent has
	items     map[string]string // by id, as the agent has them
	order     []string
	bytes     int
}

type join struct {
	stored string // the id that the server has
	output string
}

func joinRecord(id, stored, output string) []byte {
	return []byte(`{"id":` + dialect.Quote(id) + `,"stored":` + dialect.Quote(stored) + `,"output":` + output + `}`)
}

// Add takes the record of a join.
func (j *Joins) Add(record []byte) error {
	doc := dialect.Doc(record)
	id, added := doc.Get("id").Str, join{stored: doc.Get("stored").Str, output: doc.Get("output").Raw}
	if !dialect.ValidJSON(string(doc)) || id == "" || added.stored == "" || !doc.Get("output").IsArray() {
		return errors.New("this is not the record of a joined response")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.responses == nil {
		j.responses, j.items = map[string]join{}, map[string]string{}
	}
	if _, known := j.responses[id]; known {
		return nil
	}
	j.responses[id], j.order, j.bytes = added, append(j.order, id), j.bytes+len(added.output)
	for _, item := range gjson.Parse(added.output).Array() {
		j.items[item.Get("id").Str] = item.Raw
	}
	delete(j.items, "")
	for j.bytes > maxJoinBytes && len(j.order) > 1 {
		oldest := j.responses[j.order[0]]
		for _, id := range gjson.Get(oldest.output, "#.id").Array() {
			delete(j.items, id.Str)
		}
		delete(j.responses, j.order[0])
		j.order[0] = "" // it is a part of the record, and would keep all of it
		j.order, j.bytes = j.order[1:], j.bytes-len(oldest.output)
	}
	return nil
}

// Body returns a model call's body with what it says of joined responses put right, or nil if it says nothing of any.
func (j *Joins) Body(req dialect.Request) upstream.Body {
	j.mu.RLock()
	defer j.mu.RUnlock()
	if len(j.responses) == 0 {
		return nil
	}
	body := req.Editable()
	if body == nil {
		return nil
	}
	previous, changed := j.responses[body.Get("previous_response_id").Str]
	if changed {
		body.Set("previous_response_id", dialect.Quote(previous.stored))
	}
	if input := body.Get("input"); input.IsArray() {
		var items []upstream.Body
		for _, item := range input.ForEach {
			mended := j.item(item)
			if changed = changed || mended != item.Raw; mended != "" {
				items = append(items, upstream.Body{mended})
			}
		}
		body.Set("input", dialect.Array("", items...)...)
	}
	if !changed {
		return nil
	}
	return body.Pieces()
}

// item returns an input item in a form that needs nothing stored, or "" if it has none.
// Reasoning is refused without the very item that followed it, and an item with an id without its reasoning.
func (j *Joins) item(item gjson.Result) string {
	joined, ok := j.items[item.Get("id").Str]
	switch kind := gjson.Get(joined, "type").Str; {
	case !ok || kind == "mcp_approval_request": // the answer to that names its id
		return item.Raw
	case kind == "reasoning":
		return ""
	case item.Get("type").Str == "item_reference" || len(item.Map()) == 1:
		return string(dialect.Doc(joined).Delete("id"))
	}
	return string(dialect.Doc(item.Raw).Delete("id"))
}

// Path leads a request about a joined response, such as to delete it, to the stored one. If the
// answer will be that response, mend is set, and turns it into the one that the agent was given.
func (j *Joins) Path(req upstream.Request) (path string, mend func(answer string) string) {
	const marker = "/responses/"
	id := dialect.PathSegment(req.Path, marker)
	j.mu.RLock()
	joined, ok := j.responses[id]
	j.mu.RUnlock()
	if !ok {
		return req.Path, nil
	}
	path = strings.Replace(req.Path, marker+id, marker+joined.stored, 1)
	if req.Method != http.MethodGet || !strings.HasSuffix(req.Path, id) {
		return path, nil
	}
	return path, func(answer string) string {
		return string(dialect.Doc(answer).SetString("id", id).SetRaw("output", joined.output).Delete("output_text"))
	}
}
