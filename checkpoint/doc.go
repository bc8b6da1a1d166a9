// Package checkpoint saves an agent's workspace to a directory or a bucket,
// and restores the same bytes elsewhere.
//
// A [Store] holds runs, and a [Run] holds numbered generations. A [Saver] makes
// a generation in two stages: it reads the workspace into a local spool, and
// then uploads what is new and commits. A generation is whole or absent, never
// half-written. docs/reference/checkpoint-format.md describes what is stored.
//
// Package maintain looks after what is stored, and package coordinator decides
// when to save. Only the names in the example are kept from release to release.
package checkpoint
