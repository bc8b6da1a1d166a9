// Package responses is the dialect of OpenAI's Responses API.
package responses

import "agent-sidecar/proxy/internal/dialect"

// Dialect returns the protocol. It matches no path yet.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "responses-unfinished", Match: func(string, string) string { return "" }}
}
