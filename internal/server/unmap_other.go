//go:build !linux

package server

// UnmapStartup does nothing here.
func UnmapStartup() {}
