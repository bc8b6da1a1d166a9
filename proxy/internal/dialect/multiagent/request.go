// Package multiagent is the dialect of Warp's MultiAgent API.
package multiagent

import "agent-sidecar/proxy/internal/dialect"

// Dialect returns the protocol. It matches no path yet.
func Dialect() dialect.Dialect {
	return dialect.Dialect{Name: "multiagent-unfinished", Match: func(string, string) string { return "" }}
}
