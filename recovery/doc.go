// Package recovery decides what to do when a request fails: send it again,
// resume it, or give up.
//
// It is pure policy. It reads no clock, draws no random number and does no
// I/O, so the same inputs always give the same [Decision].
package recovery
