package repo

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
)

// The most that Put may be given: for a generation, and otherwise.
const (
	MaxRecord = 16<<20 - checksumSize
	MaxObject = 4 << 20

	maxOther     = 4 << 10
	checksumSize = len(`{"sha256":""}`+"\n") + 2*len(pack.Hash{})
)

// holdsData reports whether a folder's objects tell of the workspace or the agent.
// The others only coordinate writers. Packs do not go through Put.
func (f Folder) holdsData() bool { return f == Generations || f == Journal || f == Attachments }

func (f Folder) maxStored() int64 {
	switch f {
	case Generations:
		return int64(MaxRecord + checksumSize)
	case Journal, Attachments:
		return int64(MaxObject + checksumSize)
	default:
		return maxOther
	}
}

// describe names an object in an error.
func describe(folder Folder, name string) string {
	if folder == Generations {
		return "the record of generation " + strings.TrimLeft(name, "0")
	}
	return fmt.Sprintf("%s/%s", folder, name)
}

// A codec turns the content of objects into what is stored, and back.
type codec struct{}

func checksumLine(content []byte) []byte {
	return fmt.Appendf(nil, "{\"sha256\":%q}\n", pack.Sum(content))
}

func (codec) encode(folder Folder, content []byte) []byte {
	if !folder.holdsData() {
		return content
	}
	return slices.Concat(content, checksumLine(content))
}

func (codec) decode(folder Folder, name string, stored []byte) ([]byte, error) {
	if !folder.holdsData() {
		return stored, nil
	}
	content := stored[:max(len(stored)-checksumSize, 0)]
	if !bytes.Equal(stored[len(content):], checksumLine(content)) {
		return nil, pack.Damaged("%s does not match its checksum", describe(folder, name))
	}
	return content, nil
}
