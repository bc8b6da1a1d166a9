package anthropic

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// serverWork keeps the delivered blocks that the server made and needs back:
// the calls of its own tools, their results, and compactions.
type serverWork struct {
	blocks []workBlock
	bytes  int64
}

type workBlock struct {
	index  int    // the agent's
	offset int    // how much text came before it
	start  string // as content_block_start gave it
	deltas []string
}

func (w *serverWork) begin(index, offset int, block gjson.Result) {
	switch block.Get("type").Str {
	case "thinking", "redacted_thinking", "tool_use":
	default:
		w.blocks = append(w.blocks, workBlock{index: index, offset: offset, start: block.Raw})
		w.bytes += int64(len(block.Raw))
	}
}

func (w *serverWork) add(index int, event string) {
	if i := slices.IndexFunc(w.blocks, func(b workBlock) bool { return b.index == index }); i >= 0 {
		w.blocks[i].deltas = append(w.blocks[i].deltas, event)
		w.bytes += int64(len(event))
	}
}

// has reports whether the agent was given this very block.
func (w *serverWork) has(block gjson.Result) bool {
	want := identity(block)
	return slices.ContainsFunc(w.blocks, func(b workBlock) bool { return identity(gjson.Parse(b.start)) == want })
}

func identity(block gjson.Result) string {
	return block.Get("type").Str + " " + cmp.Or(block.Get("id").Str, block.Get("tool_use_id").Str, block.Raw)
}

// answered reports whether every call has its result. The API refuses a message in which one has none.
func (w *serverWork) answered() bool {
	waiting := map[string]bool{}
	for _, b := range w.blocks {
		if block := gjson.Parse(b.start); strings.HasSuffix(block.Get("type").Str, "tool_use") {
			waiting[block.Get("id").Str] = true
		} else {
			delete(waiting, block.Get("tool_use_id").Str)
		}
	}
	return len(waiting) == 0
}

// assembled returns the block with its deltas applied.
func (b workBlock) assembled() string {
	block := dialect.Doc(b.start)
	var input strings.Builder
	for _, event := range b.deltas {
		for key, value := range gjson.Get(event, "delta").ForEach {
			switch {
			case key.Str == "partial_json":
				input.WriteString(value.Str)
			case key.Str != "type" && value.Type == gjson.String:
				name := gjson.Escape(key.Str)
				block = block.SetString(name, block.Get(name).Str+value.Str)
			}
		}
	}
	if dialect.ValidJSON(input.String()) {
		block = block.SetRaw("input", input.String())
	}
	return string(block)
}
