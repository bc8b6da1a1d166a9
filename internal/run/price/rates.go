package price

import "cmp"

// Tokens counts what one send is billed for.
type Tokens struct {
	// Input includes CacheRead, CacheWrite and AudioInput, and CacheWrite includes CacheWrite1h.
	Input        int64 `json:"input,omitempty"`
	CacheRead    int64 `json:"cache_read,omitempty"`
	CacheWrite   int64 `json:"cache_write,omitempty"`
	CacheWrite1h int64 `json:"cache_write_1h,omitempty"`
	AudioInput   int64 `json:"audio_input,omitempty"`
	// Output includes AudioOutput and ImageOutput.
	Output      int64 `json:"output,omitempty"`
	AudioOutput int64 `json:"audio_output,omitempty"`
	ImageOutput int64 `json:"image_output,omitempty"`
	// These count uses of the server's own tools.
	Searches     int64 `json:"searches,omitempty"`
	FileSearches int64 `json:"file_searches,omitempty"`
	Images       int64 `json:"images,omitempty"`
	Containers   int64 `json:"containers,omitempty"`
}

// Total counts cached tokens in full, like any other.
func (t Tokens) Total() int64 { return t.Input + t.Output }

// Plus returns the sum.
func (t Tokens) Plus(u Tokens) Tokens { return t.add(u, 1) }

// Minus returns the difference.
func (t Tokens) Minus(u Tokens) Tokens { return t.add(u, -1) }

func (t Tokens) add(u Tokens, k int64) Tokens {
	return Tokens{
		t.Input + k*u.Input, t.CacheRead + k*u.CacheRead, t.CacheWrite + k*u.CacheWrite, t.CacheWrite1h + k*u.CacheWrite1h, t.AudioInput + k*u.AudioInput,
		t.Output + k*u.Output, t.AudioOutput + k*u.AudioOutput, t.ImageOutput + k*u.ImageOutput,
		t.Searches + k*u.Searches, t.FileSearches + k*u.FileSearches, t.Images + k*u.Images, t.Containers + k*u.Containers,
	}
}

// Parts say where a sum of dollars went. Input is the uncached part.
type Parts struct {
	Input       float64 `json:"input,omitempty"`
	CacheWrite  float64 `json:"cache_write,omitempty"`
	CacheRead   float64 `json:"cache_read,omitempty"`
	Output      float64 `json:"output,omitempty"`
	ServerTools float64 `json:"server_tools,omitempty"`
}

// Total returns the whole sum.
func (p Parts) Total() float64 {
	return p.Input + p.CacheWrite + p.CacheRead + p.Output + p.ServerTools
}

// Plus returns p and k times q.
func (p Parts) Plus(k float64, q Parts) Parts {
	return Parts{p.Input + k*q.Input, p.CacheWrite + k*q.CacheWrite, p.CacheRead + k*q.CacheRead, p.Output + k*q.Output, p.ServerTools + k*q.ServerTools}
}

// Rates are dollars for a million tokens. A rate that is nil falls back: a one-hour
// write to a write, audio and images to text, and a write or a read to Input.
type Rates struct {
	Input        float64  `json:"input"`
	Output       *float64 `json:"output"`
	CacheRead    *float64 `json:"cache_read"`
	CacheWrite   *float64 `json:"cache_write"`
	CacheWrite1h *float64 `json:"cache_write_1h"`
	AudioInput   *float64 `json:"audio_input"`
	AudioOutput  *float64 `json:"audio_output"`
	ImageOutput  *float64 `json:"image_output"`
	// These are dollars for a thousand.
	Searches     float64 `json:"searches"`
	FileSearches float64 `json:"file_searches"`
	Requests     float64 `json:"requests"`
}

// OpenAI's answers say that its tools drew an image or ran code, but not what that used.
// These are its prices for a large image of high quality, and for a session in the default container.
const (
	imagePrice     = 0.25
	containerPrice = 0.03
)

func (r *Rates) rate(choices ...*float64) float64 { return *cmp.Or(cmp.Or(choices...), &r.Input) }

// cost applies the premium to tokens alone.
func (r *Rates) cost(t Tokens, premium float64) Parts {
	at := func(tokens int64, choices ...*float64) float64 {
		return float64(max(tokens, 0)) * r.rate(choices...) * premium / 1e6
	}
	return Parts{
		Input:      at(t.Input-t.CacheRead-t.CacheWrite-t.AudioInput) + at(t.AudioInput, r.AudioInput),
		CacheWrite: at(t.CacheWrite-t.CacheWrite1h, r.CacheWrite) + at(t.CacheWrite1h, r.CacheWrite1h, r.CacheWrite),
		CacheRead:  at(t.CacheRead, r.CacheRead),
		Output:     at(t.Output-t.AudioOutput-t.ImageOutput, r.Output) + at(t.AudioOutput, r.AudioOutput, r.Output) + at(t.ImageOutput, r.ImageOutput, r.Output),
		ServerTools: (float64(t.Searches)*r.Searches+float64(t.FileSearches)*r.FileSearches+r.Requests)/1e3 +
			float64(t.Images)*imagePrice + float64(t.Containers)*containerPrice,
	}
}
