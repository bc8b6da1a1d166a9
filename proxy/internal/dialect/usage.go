package dialect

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
		CostUSD:        max(u.CostUSD+float64(sign)*v.CostUSD, 0),
		Estimated:      u.Estimated || v.Estimated,
		Priced:         u.Priced || sign > 0 && v.Priced,
	}
}
