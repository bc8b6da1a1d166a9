package run

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
)

const (
	// maxMessage is the most that is stored of a message. Of a larger one, each string keeps up to maxString.
	maxMessage, maxString = 1 << 20, 64 << 10
	// maxBacklog leaves half of what may wait for a failing store to the other events.
	maxBacklog = 8 << 20
	// maxIndexed bounds the index. Once that starts again, the messages still in use are stored a second time.
	maxIndexed = 1 << 16
)

// A Message is one of a conversation's. A process stores it the first time that a request holds it.
type Message struct {
	// Number counts the process's messages, from 1.
	Number int `json:"n"`
	// JSON is the protocol's own, without its marks for the prompt cache.
	JSON json.RawMessage `json:"json"`
	// Masked is whether it has lost a secret, and Cut whether it was too large.
	Masked bool `json:"masked,omitempty"`
	Cut    bool `json:"cut,omitempty"`
}

// Sent lists a request's messages: the first Keep of those of the call Base, and then the numbers in each range of Then.
type Sent struct {
	Call     int            `json:"call"`
	Protocol proxy.Protocol `json:"protocol"`
	Base     int            `json:"base,omitempty"`
	Keep     int            `json:"keep,omitempty"`
	Then     [][2]int       `json:"then,omitempty"`
	// Previous and Stored name the beginning that the provider holds: a response, or a conversation.
	Previous string `json:"previous_response_id,omitempty"`
	Stored   string `json:"stored_conversation,omitempty"`
}

// numbers spells out Then, but for what lies beyond the last message that was stored.
func (s *Sent) numbers(last int) (all []int) {
	for _, r := range s.Then {
		for n := max(r[0], 1); n <= min(r[1], last); n++ {
			all = append(all, n)
		}
	}
	return all
}

// A Reply is the text of an answer. The last of a run is in no request.
type Reply struct {
	Call int    `json:"call"`
	Text string `json:"text"`
}

// messageIndex knows which messages this process has stored. Its hashes never leave memory.
type messageIndex struct {
	mu    sync.Mutex
	seed  maphash.Seed
	count int
	// numbers has each message's, and calls the first call whose messages began with a sequence.
	numbers, calls map[uint64]int
}

// keepsConversation needs the lock. What is sent before the journal has been read is in the next request too.
func (r *Recorder) keepsConversation(s *State) bool {
	if r.writer == nil {
		return false
	}
	if chosen := r.opts.Conversation; chosen != nil {
		return *chosen
	}
	return r.keepsArguments(s)
}

// recordMessages stores what is new in the call's request.
func (c *Call) recordMessages(p proxy.Prompt) {
	if !c.recorded {
		return
	}
	secrets, x := c.run.opts.Secrets, &c.run.messages
	secrets.Wait(context.Background())
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.numbers == nil || len(x.numbers) > maxIndexed {
		x.numbers, x.calls, x.seed = map[uint64]int{}, map[uint64]int{}, maphash.MakeSeed()
	}
	if len(x.calls) > maxIndexed {
		clear(x.calls)
	}
	stored := gjson.Parse(p.Settings["conversation"])
	sent := &Sent{Call: c.number, Protocol: c.request.Protocol, Previous: idIn(gjson.Parse(p.Settings["previous_response_id"])), Stored: idIn(stored) + idIn(stored.Get("id"))}
	var sequence uint64
	var sequences []uint64
	for i, raw := range p.Messages {
		hash := maphash.String(x.seed, raw)
		if x.numbers[hash] == 0 && !c.storeMessage(raw, hash) {
			return // the next request holds it too
		}
		n := x.numbers[hash]
		sequence = maphash.Comparable(x.seed, [2]uint64{sequence, uint64(n)})
		switch last := len(sent.Then) - 1; {
		case x.calls[sequence] != 0 && last < 0:
			sent.Base, sent.Keep = x.calls[sequence], i+1
			continue
		case last >= 0 && sent.Then[last][1] == n-1:
			sent.Then[last][1] = n
		default:
			sent.Then = append(sent.Then, [2]int{n, n})
		}
		sequences = append(sequences, sequence)
	}
	for _, sequence := range sequences {
		x.calls[sequence] = c.number
	}
	c.run.with(func(*State) []Event { return c.run.afterSecrets(Event{Sent: sent}) })
}

func idIn(value gjson.Result) string { return strings.Clone(value.Str[:min(len(value.Str), 512)]) }

// storeMessage gives a message its number, unless too much is waiting for the store. It needs the index's lock.
func (c *Call) storeMessage(raw string, hash uint64) bool {
	x := &c.run.messages
	raw = withoutCacheMarks(raw)
	plain := maphash.String(x.seed, raw)
	if x.numbers[plain] == 0 {
		if read(c.run, func(*State) int { return c.run.writer.Pending() }) > maxBacklog {
			return false
		}
		x.count++
		x.numbers[plain] = x.count
		c.run.record(Event{Message: newMessage(x.count, raw, &c.run.opts.Secrets.Set)})
	}
	x.numbers[hash] = x.numbers[plain]
	return true
}

// withoutCacheMarks takes out what agents move to the newest message with each request. Providers refuse more than a few.
func withoutCacheMarks(message string) string {
	if !strings.Contains(message, `"cache_control"`) && !strings.Contains(message, `"cachePoint"`) {
		return message
	}
	paths := []string{"cache_control"}
	for i, block := range slices.Backward(gjson.Get(message, "content").Array()) {
		if at := "content." + strconv.Itoa(i); block.Get("cachePoint").Exists() {
			paths = append(paths, at)
		} else if block.Get("cache_control").Exists() {
			paths = append(paths, at+".cache_control")
		}
	}
	for _, path := range paths {
		if without, err := sjson.Delete(message, path); err == nil {
			message = without
		}
	}
	return message
}

// newMessage masks before it cuts, since what shows a secret to be one may lie past the cut.
func newMessage(number int, raw string, secrets *secret.Set) *Message {
	m := &Message{Number: number, JSON: json.RawMessage("null"), Cut: true}
	if !json.Valid([]byte(raw)) {
		return m
	}
	masked := secrets.Message(raw)
	m.Masked = masked != raw
	// It is measured as the journal will escape it.
	if text, err := json.Marshal(json.RawMessage(masked)); err == nil && len(text) <= maxMessage {
		m.JSON, m.Cut = text, false
		return m
	}
	for limit := maxString; limit >= 256; limit /= 4 {
		if text, err := json.Marshal(shortened(gjson.Parse(masked).Value(), limit)); err == nil && len(text) <= maxMessage {
			m.JSON = text
			break
		}
	}
	return m
}

func shortened(value any, limit int) any {
	switch v := value.(type) {
	case string:
		return Shorten(v, limit)
	case []any:
		for i := range v {
			v[i] = shortened(v[i], limit)
		}
	case map[string]any:
		for key := range v {
			v[key] = shortened(v[key], limit)
		}
	}
	return value
}

// recordReply comes just before the call's [Answer], and shares its write.
func (c *Call) recordReply() {
	if !c.recorded {
		return
	}
	c.readPrompt() // a request that was refused has made no attempt
	if text := c.words(); text != "" {
		// JSON may need six bytes for one.
		c.run.record(Event{Reply: &Reply{c.number, Shorten(c.run.opts.Secrets.Text(text), maxMessage/4)}})
	}
}
