package dialect

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// Usage counts tokens. Cached tokens are part of Input, and reasoning of Output.
type Usage struct {
	Input, CacheRead, CacheWrite int64
	Output, Reasoning            int64
	Estimated                    bool
	// CacheWriteLong is the part of CacheWrite that is kept for an hour.
	CacheWriteLong int64
	// CostUSD is what the provider says that it cost, if Priced.
	CostUSD float64
	Priced  bool
	// These are the parts of the uncached Input, and of Output, that have rates of their own.
	AudioInput, AudioOutput, ImageOutput int64
	// These count the uses of the server's own tools that are billed.
	Searches, FileSearches, Images, Containers int64
}

// Terms are what a request was served under, where that changes its price.
type Terms struct {
	// Tier is a speed or a service tier in lower case, such as "fast", "priority" or "flex".
	Tier string
	// InRegion means that inference was kept to one region.
	InRegion bool
}

// NoteTier takes a tier as a request or an answer names it. What is no tier changes nothing.
func (t *Terms) NoteTier(name string) {
	switch name = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(name), "service_tier_"), "on_demand_"); name {
	case "fast", "ultrafast", "priority", "flex":
		t.Tier = strings.Clone(name)
	case "default", "standard", "on_demand", "provisioned_throughput":
		t.Tier = ""
	}
}

// A Share is the usage of a separate pass within one answer, such as an advisor's. An empty Model is the answer's own.
type Share struct {
	Model string
	Usage Usage
}

// OpenAIUsage reads a usage object of Chat or Responses, which differ in what they call input and output.
// Uncounted is the thinking that some servers show only in the total.
func OpenAIUsage(usage gjson.Result, input, output string) (u, uncounted Usage) {
	count := func(paths ...string) (n int64) {
		for _, path := range paths {
			n = cmp.Or(n, usage.Get(path).Int())
		}
		return n
	}
	u = Usage{
		Input:          count(input),
		CacheRead:      count(input+"_details.cached_tokens", "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"),
		CacheWrite:     count(input+"_details.cache_write_tokens", "cache_creation_input_tokens"),
		CacheWriteLong: count(input + "_details.cache_creation_token_details.ephemeral_1h_input_tokens"),
		AudioInput:     count(input + "_details.audio_tokens"),
		Output:         count(output),
		Reasoning:      count(output + "_details.reasoning_tokens"),
		AudioOutput:    count(output + "_details.audio_tokens"),
		ImageOutput:    count(output + "_details.image_tokens"),
		Searches:       count("server_tool_use.web_search_requests", "server_tool_use_details.web_search_requests", "num_search_queries"),
	}
	u.CostUSD, u.Priced = reportedCost(usage)
	if u.Input > 0 {
		uncounted.Output = max(count("total_tokens")-u.Input-u.Output, 0)
	}
	return u, uncounted
}

// RequestTokens estimates the tokens in JSON that may hold files in base64, which are not billed by their size.
// It looks at the text only every so often, since it is on the way to the first token.
func RequestTokens(pieces ...string) (tokens int64) {
	const stride, probe, imageTokens, pdfBytesPerToken = 4 << 10, 64, 1600, 50
	for _, json := range pieces {
		text := len(json)
		for at := 0; at+probe <= len(json); at += stride {
			if strings.ContainsAny(json[at:at+probe], `", `) {
				continue
			}
			from, rest := strings.LastIndexAny(json[:at], `",`)+1, strings.IndexByte(json[at:], '"')
			if rest < 0 {
				break // the JSON is cut short, and each further look would search all of it again
			}
			at += rest
			if file := json[from:at]; len(file) > stride && beginsFile(json[:from]) {
				if text, tokens = text-len(file), tokens+imageTokens; strings.HasPrefix(file, "JVBER") {
					tokens += int64(len(file) / pdfBytesPerToken)
				}
			}
		}
		tokens += Tokens(text)
	}
	return tokens
}

// beginsFile reports whether the JSON so far ends where one of the protocols has a file's bytes.
func beginsFile(json string) bool {
	key := strings.TrimRight(json, "\": \t\r\n")
	return strings.HasSuffix(json, ";base64,") || strings.HasSuffix(key, `"data`) || strings.HasSuffix(key, `"bytes`) || strings.HasSuffix(key, `"file_data`)
}

// Tokens estimates the tokens in so many bytes of text.
func Tokens(bytes int) int64 { return int64(bytes+3) / 4 }

// Plus returns the sum.
func (u Usage) Plus(v Usage) Usage { return u.add(v, 1) }

// Minus returns the difference, which stops at 0.
func (u Usage) Minus(v Usage) Usage { return u.add(v, -1) }

func (u Usage) add(v Usage, sign int64) Usage {
	return Usage{
		Input:          max(u.Input+sign*v.Input, 0),
		CacheRead:      max(u.CacheRead+sign*v.CacheRead, 0),
		CacheWrite:     max(u.CacheWrite+sign*v.CacheWrite, 0),
		CacheWriteLong: max(u.CacheWriteLong+sign*v.CacheWriteLong, 0),
		Output:         max(u.Output+sign*v.Output, 0),
		Reasoning:      max(u.Reasoning+sign*v.Reasoning, 0),
		AudioInput:     max(u.AudioInput+sign*v.AudioInput, 0),
		AudioOutput:    max(u.AudioOutput+sign*v.AudioOutput, 0),
		ImageOutput:    max(u.ImageOutput+sign*v.ImageOutput, 0),
		Searches:       max(u.Searches+sign*v.Searches, 0),
		FileSearches:   max(u.FileSearches+sign*v.FileSearches, 0),
		Images:         max(u.Images+sign*v.Images, 0),
		Containers:     max(u.Containers+sign*v.Containers, 0),
		CostUSD:        max(u.CostUSD+float64(sign)*v.CostUSD, 0),
		Estimated:      u.Estimated || v.Estimated,
		Priced:         u.Priced || sign > 0 && v.Priced,
	}
}
