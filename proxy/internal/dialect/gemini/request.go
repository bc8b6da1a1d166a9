// Package gemini is the dialect of Gemini's generateContent.
package gemini

import "agent-sidecar/proxy/internal/dialect"

// Dialect returns the protocol. It matches no path yet.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "gemini-unfinished", Match: func(string, string) string { return "" }}
}
