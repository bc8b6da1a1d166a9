package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/internal/tree"
)

// formatVersion is that of a record. In an encrypted run it lies inside one of a higher version.
const formatVersion = 1

// Trigger says why a checkpoint was taken.
type Trigger string

// The triggers.
const (
	TriggerStep    Trigger = "step"    // a model request arrived
	TriggerIdle    Trigger = "idle"    // the agent's turn ended, or it said that it is quiet
	TriggerTimer   Trigger = "timer"   // the interval passed, or a failed attempt came due again
	TriggerRequest Trigger = "request" // POST /_sidecar/checkpoint
	TriggerFinal   Trigger = "final"   // the sidecar is stopping
	TriggerManual  Trigger = "manual"  // sidecar checkpoint create
	TriggerOutside Trigger = "outside" // a step was about to begin, and someone else had changed files
	TriggerUndo    Trigger = "undo"    // sidecar undo or redo, before and after
)

// A Generation describes one committed checkpoint.
type Generation struct {
	// Number counts from 1.
	Number uint64 `json:"generation"`
	// Time is when the workspace was read.
	Time    time.Time `json:"time"`
	Trigger Trigger   `json:"trigger"`
	// Clean is whether no tool ran and no file moved during the read.
	Clean bool `json:"clean"`
	// Forced is whether the read went ahead although the agent was busy.
	Forced bool `json:"forced"`
	// NoRollback tells a starting pod not to go back past this generation, since the one that it would take is damaged.
	NoRollback bool `json:"no_rollback,omitempty"`
	// TraceID is that of the model request whose step this is, or "".
	TraceID string `json:"trace_id,omitempty"`
	// Steps is nil if the writer did not follow the agent's steps.
	Steps  *Steps `json:"steps,omitempty"`
	Source Source `json:"source,omitzero"`
	Contents
}

// Contents counts what a generation holds.
type Contents = tree.Contents

// A Record is a generation as it is stored.
type Record struct {
	Version int `json:"version"`
	Generation
	// Claim is that of the sidecar which wrote it, or 0.
	Claim uint64 `json:"claim,omitempty"`
	// Undo is the one that leads to it, if any.
	Undo *Undo `json:"undo,omitempty"`
	// Nonce lets a writer tell its own record from an equal one of another's.
	Nonce string       `json:"nonce"`
	Roots []RecordRoot `json:"roots"`
	// Packs together hold every blob of the generation.
	Packs []pack.ID `json:"packs"`
}

// A RecordRoot names the top listing of one saved directory.
type RecordRoot struct {
	// Path is empty for the workspace, which comes first, and absolute for an extra root.
	Path    string      `json:"path"`
	Listing []pack.Hash `json:"listing"`
}

func sameRoots(a, b []RecordRoot) bool {
	return slices.EqualFunc(a, b, func(a, b RecordRoot) bool { return a.Path == b.Path && slices.Equal(a.Listing, b.Listing) })
}

func (rec *Record) encode() ([]byte, error) {
	line, err := json.Marshal(rec)
	if len(line) >= repo.MaxRecord {
		err = fmt.Errorf("%w: it needs %d packs", ErrTooLarge, len(rec.Packs))
	}
	return append(line, '\n'), err
}

func decodeRecord(line []byte, number uint64) (*Record, error) {
	rec := new(Record)
	// A field of the wrong type does not keep the others from being decoded.
	err := json.Unmarshal(line, rec)
	if rec.Version > repo.Version {
		return nil, repo.NewerVersion(fmt.Sprint("generation ", number), rec.Version)
	}
	if err == nil {
		err = rec.validate(number)
	}
	if err != nil {
		return nil, pack.Damaged("the record of generation %d: %w", number, err)
	}
	return rec, nil
}

func (rec *Record) validate(number uint64) error {
	switch {
	case rec.Version != formatVersion:
		return errors.New("it has no version")
	case rec.Number != number:
		return fmt.Errorf("it calls itself generation %d", rec.Number)
	case len(rec.Roots) == 0 || rec.Roots[0].Path != "":
		return errors.New("it has no workspace")
	case rec.Steps != nil && !rec.Steps.valid(), rec.Undo != nil && (!rec.Undo.Undone.Valid() || !rec.Undo.GitUndone.Valid()):
		return errors.New("its steps are out of order")
	}
	for i, root := range rec.Roots[1:] {
		if !path.IsAbs(root.Path) || path.Clean(root.Path) != root.Path || len(root.Path) > tree.MaxPath || root.Path <= rec.Roots[i].Path {
			return fmt.Errorf("%.200q cannot be its next root", root.Path)
		}
	}
	return nil
}
