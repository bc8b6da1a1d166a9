package repo

import (
	"bytes"
	"crypto/cipher"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
)

// Version is the highest format version that is known: that of an encrypted run.
const Version = 2

// The most that Put may be given: for a generation, and otherwise. Both fit maxStored even when sealed.
const (
	MaxRecord = 11 << 20
	MaxObject = 4 << 20

	maxStored    = 16 << 20
	checksumSize = len(`{"sha256":""}`+"\n") + 2*len(pack.Hash{})
	sealedPrefix = `{"version":2,"sealed":"`
)

// holdsData reports whether a folder's objects tell of the workspace or the agent.
// The others only coordinate writers. Packs do not go through Put.
func (f Folder) holdsData() bool { return f == Generations || f == Journal || f == Attachments }

// describe names an object in an error.
func describe(folder Folder, name string) string {
	if folder == Generations {
		return "the record of generation " + strings.TrimLeft(name, "0")
	}
	return fmt.Sprintf("%s/%s", folder, name)
}

// NewerVersion returns the error for something that only a later release can read.
func NewerVersion(what string, version int) error {
	return fmt.Errorf("%s has format version %d, and this sidecar knows only up to version %d; upgrade it", what, version, Version)
}

// A codec turns the objects that hold data into what is stored, and back.
type codec struct {
	// aead has the run's data key. It is nil for a run that is not encrypted.
	aead cipher.AEAD
}

// An envelope is the first line of a sealed object. Its version tells earlier releases to leave the run alone.
type envelope struct {
	Version int    `json:"version"`
	Sealed  []byte `json:"sealed"`
}

func checksumLine(content []byte) []byte {
	return fmt.Appendf(nil, "{\"sha256\":%q}\n", pack.Sum(content))
}

// label binds an object to its name, so that it cannot stand in for another.
func label(folder Folder, name string) []byte { return []byte(string(folder) + "/" + name) }

func (c codec) encode(folder Folder, name string, content []byte) []byte {
	if c.aead != nil {
		line, _ := json.Marshal(envelope{Version, c.aead.Seal(nil, nil, content, label(folder, name))}) // These types always encode.
		content = slices.Concat(line, []byte("\n"))
	}
	return slices.Concat(content, checksumLine(content))
}

func (c codec) decode(folder Folder, name string, stored []byte) ([]byte, error) {
	content := stored[:max(len(stored)-checksumSize, 0)]
	if !bytes.Equal(stored[len(content):], checksumLine(content)) {
		return nil, pack.Damaged("%s does not match its checksum", describe(folder, name))
	}
	if c.aead == nil {
		if bytes.HasPrefix(content, []byte(sealedPrefix)) {
			return nil, keyError("%s is encrypted, but the run's data key has gone from its %s/ folder", describe(folder, name), Keys)
		}
		return content, nil
	}
	var e envelope
	_ = json.Unmarshal(content, &e) // Whatever is wrong with it, it will not open.
	if e.Version > Version {
		return nil, NewerVersion(describe(folder, name), e.Version)
	}
	content, err := c.aead.Open(nil, nil, e.Sealed, label(folder, name))
	if err != nil || e.Version != Version {
		return nil, pack.Damaged("%s was changed, or not written with the run's key", describe(folder, name))
	}
	return content, nil
}
