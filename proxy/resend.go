package proxy

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/tidwall/gjson"
)

const (
	// failureMemory is how long a failed request is remembered, beyond the wait that its upstream asked for.
	failureMemory = time.Minute
	maxRemembered = 16 << 10
)

// failedRequests remembers what requests that failed had spent, so that the agent's own retry is known for one.
// That is the same request again or, if the agent had some of the answer, one whose history has grown.
type failedRequests struct {
	seed maphash.Seed

	mu      sync.Mutex
	known   map[fingerprint]remembered
	lengths []int     // of all the fingerprints since known was last empty, in order; never changed in place
	until   time.Time // when the last is forgotten
}

// fingerprint is the hash of a whole request, or of so many bytes of its history's texts.
type fingerprint struct {
	hash   uint64
	length int // 0 for a whole request
}

type remembered struct {
	spent
	until time.Time
}

// budgetFor returns the budget of a request that has just been read, and the fingerprints by which it is a retry.
func (f *failedRequests) budgetFor(in *inbound, recoveries int) (b budget, matched []fingerprint) {
	b.max = recoveries
	lengths := f.recent()
	if len(lengths) == 0 { // so nothing is hashed unless a request has failed lately
		return b, nil
	}
	var prints []fingerprint
	var all fingerprint
	if lengths[len(lengths)-1] > 0 {
		prints, all = f.ofHistory(in, lengths)
	}
	prints = append(prints, f.ofRequest(in))

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range prints {
		if r, ok := f.known[p]; ok && !time.Now().After(r.until) {
			b.spent, b.inherited, matched = r.spent, true, append(matched, p)
		}
	}
	// One that has grown may be a new prompt after all, so the first few are lent a recovery each.
	if n := len(matched); n > 0 && matched[n-1].length > 0 && b.lent < b.max && !b.left() {
		b.used, b.lent = b.max-1, b.lent+1
	}
	if _, ok := f.known[all]; ok { // if this one works, the next step must not pass for a retry
		matched = append(matched, all)
	}
	return b, matched
}

// recent returns the lengths, or none if nothing is remembered.
func (f *failedRequests) recent() []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.known) == 0 || time.Now().After(f.until) {
		f.known, f.lengths = nil, nil
	}
	return f.lengths
}

// remember notes a request that failed. What it matched is kept too, since the next retry may grow from that.
func (f *failedRequests) remember(in *inbound, b budget, matched []fingerprint) {
	prints := []fingerprint{f.ofRequest(in)}
	if b.reached == reachedAgent && in.info.History != "" {
		_, all := f.ofHistory(in, nil)
		prints = append(append(prints, all), matched...)
	}
	until := time.Now().Add(failureMemory + min(b.retryAfter, maxCoolDown))

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known == nil || len(f.known) >= maxRemembered { // forgetting costs each request one more budget, no more
		f.known, f.lengths = map[fingerprint]remembered{}, nil
	}
	for _, p := range prints {
		f.known[p] = remembered{b.spent, until}
		if i, found := slices.BinarySearch(f.lengths, p.length); !found {
			f.lengths = slices.Insert(slices.Clip(f.lengths), i, p.length)
		}
	}
	if until.After(f.until) {
		f.until = until
	}
}

func (f *failedRequests) forget(prints []fingerprint) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range prints {
		delete(f.known, p)
	}
}

// ofRequest is the same for two requests with the same route, address and body.
func (f *failedRequests) ofRequest(in *inbound) fingerprint {
	before, after, _ := strings.Cut(in.request.JSON(), in.info.Volatile)
	return fingerprint{hash: hash(f.seed, in.route.Name, in.original.Method, in.original.Path, "?", in.original.Query, " ", before, after)}
}

// ofHistory returns the fingerprints of the history's beginnings, at those of the
// ordered lengths where a word ends and more follows, and the fingerprint of all of it.
func (f *failedRequests) ofHistory(in *inbound, lengths []int) (beginnings []fingerprint, all fingerprint) {
	var h maphash.Hash
	h.SetSeed(f.seed)
	_, _ = h.WriteString(strings.Join([]string{in.route.Name, in.record.Operation, in.record.Model, in.record.Conversation, in.record.Subagent}, "\n"))
	eachText(gjson.Parse(in.info.History), 0, func(text string) {
		for ; len(lengths) > 0 && lengths[0] < all.length+len(text); lengths = lengths[1:] {
			n := lengths[0] - all.length
			_, _ = h.WriteString(text[:n])
			text, all.length = text[n:], lengths[0]
			if next := rune(text[0]); all.length > 0 && !unicode.IsLetter(next) && !unicode.IsDigit(next) {
				beginnings = append(beginnings, fingerprint{h.Sum64(), all.length})
			}
		}
		_, _ = h.WriteString(text)
		all.length += len(text)
	})
	all.hash = h.Sum64()
	return beginnings, all
}

// eachText visits the strings in messages, as they are written up to the closing quote. It leaves out what agents change
// as they add to a history: cache markers and system messages move, and a string becomes a list of typed parts.
func eachText(value gjson.Result, depth int, visit func(string)) {
	const deepest = 6 // a part of a tool's result
	if value.Type == gjson.String || value.Type == gjson.JSON && depth > deepest {
		visit(strings.TrimSuffix(value.Raw, `"`))
	} else if value.Type == gjson.JSON && (depth != 1 || !slices.Contains([]string{"system", "developer"}, value.Get("role").Str)) {
		for key, member := range value.ForEach {
			if !slices.Contains([]string{"type", "role", "cache_control", "cachePoint"}, key.Str) {
				eachText(member, depth+1, visit)
			}
		}
	}
}
