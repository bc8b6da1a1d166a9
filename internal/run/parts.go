package run

import (
	"hash/maphash"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/plain"
	"agent-sidecar/proxy"
)

// knownParts describes a prompt's parts. Each request repeats nearly all of the last, and
// knowing a part again is many times cheaper than its keyed hash. Its own hashes never leave memory.
type knownParts struct {
	mu    sync.Mutex
	seed  maphash.Seed
	parts map[uint64]knownPart
}

type knownPart struct {
	hash, name string
	size       int64
	marked     bool // for the prompt cache
}

// describe takes a part's name from the first of the paths that has one.
func (known *knownParts) describe(k hashKey, json string, nameAt []string) knownPart {
	const most = 1 << 14 // some 2 MiB
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.parts == nil || len(known.parts) >= most {
		known.parts, known.seed = map[uint64]knownPart{}, maphash.MakeSeed()
	}
	id := maphash.Comparable(known.seed, [3]uint64{maphash.Bytes(known.seed, k), maphash.String(known.seed, json), uint64(len(nameAt))})
	p, ok := known.parts[id]
	if ok {
		return p
	}
	value := gjson.Parse(json)
	for i := 0; i < len(nameAt) && p.name == ""; i++ {
		p.name = strings.Clone(plain.Clip(value.Get(nameAt[i]).Str, 64))
	}
	p.hash, p.size = k.sum(meaning(nil, value, 0, &p.marked)...), proxy.EstimateTokens(json)
	known.parts[id] = p
	return p
}
