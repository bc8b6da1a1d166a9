package report

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
)

const maxDiffedFile = 1 << 20

// Change is a path and what happened to it.
type Change = run.Change

// A Patch is the change of one file.
type Patch struct {
	Change
	// Hunks is a unified diff without its two lines of names. If it is empty, Omitted says why.
	Hunks   string `json:"hunks,omitempty"`
	Omitted string `json:"omitted,omitempty"`
	// Ignored is whether git ignores the path. RenamedFrom names a removed file that had the same content.
	Ignored     bool   `json:"ignored,omitempty"`
	RenamedFrom string `json:"renamed_from,omitempty"`

	sum contentSum
}

// A contentSum is zero for a file that is empty, or was not read.
type contentSum [sha256.Size]byte

// A Differ compares the files of a run's generations.
type Differ struct {
	files *checkpoint.FileReader
	// secrets is nil if they are to be shown.
	secrets *secret.Set
}

// NewDiffer returns a differ for two generations of a run. from is 0 for an empty workspace.
func NewDiffer(ctx context.Context, stored *checkpoint.Run, opts Options, from, to uint64) (Differ, error) {
	history, err := run.Load(ctx, stored, opts.Prices)
	if err != nil && !opts.ShowSecrets {
		return Differ{}, fmt.Errorf("find the run's secrets, to mask them: %w", err)
	}
	return newDiffer(ctx, stored, history, opts, slices.Compact([]uint64{cmp.Or(from, to), to})...)
}

// Patch compares one path in two generations. from is 0 for an empty workspace.
func (d Differ) Patch(ctx context.Context, from, to uint64, c Change) (Patch, error) {
	p := d.named(c)
	switch {
	case d.secrets == nil:
	case secret.HoldsSecrets(c.Path):
		p.Omitted = "such a file often holds secrets; see --show-secrets"
		return p, nil
	case path.IsAbs(c.Path):
		p.Omitted = "it lies outside the workspace, and may be a transcript; see --show-secrets"
		return p, nil
	}
	switch c.Change {
	case "added":
		from = 0
	case "removed":
		to = 0
	}
	var entries [2]checkpoint.Entry
	var texts [2]string
	for i, generation := range []uint64{from, to} {
		if generation == 0 {
			continue
		}
		entry, content, err := d.files.Read(ctx, generation, c.Path, maxDiffedFile)
		if len(content) > 0 && (from == 0 || to == 0) {
			p.sum = sha256.Sum256(content)
		}
		switch {
		case errors.Is(err, checkpoint.ErrNotFound):
			p.Omitted = fmt.Sprintf("checkpoint %d is no longer kept", generation)
		case errors.Is(err, checkpoint.ErrDamaged):
			p.Omitted = fmt.Sprintf("checkpoint %d is damaged", generation)
		case err != nil:
			return p, err
		case entry.Type == "symlink":
			texts[i] = "symbolic link to " + entry.Target + "\n"
		case entry.Size > maxDiffedFile:
			p.Omitted = "it has " + plain.Bytes(entry.Size) + ", and only files up to " + plain.Bytes(maxDiffedFile) + " are compared"
		case bytes.IndexByte(content, 0) >= 0:
			p.Omitted = "it is a binary file"
		default:
			texts[i] = string(content)
			d.secrets.AddKeys(texts[i])
		}
		if entries[i] = entry; p.Omitted != "" {
			return p, nil
		}
	}
	p.Hunks = d.secrets.Text(strings.TrimPrefix(udiff.Unified("a", "b", texts[0], texts[1]), "--- a\n+++ b\n"))
	switch {
	case p.Hunks != "":
	case from != 0 && to != 0 && entries[0].Mode != entries[1].Mode:
		p.Omitted = fmt.Sprintf("its mode changed from %04o to %04o", entries[0].Mode, entries[1].Mode)
	case texts[1] == "":
		p.Omitted = "it is empty"
	default:
		p.Omitted = "its content is the same"
	}
	return p, nil
}

// named returns a patch that holds only its file's name.
func (d Differ) named(c Change) Patch {
	c.Path = d.secrets.Path(c.Path)
	return Patch{Change: c}
}

// WriteText writes p as git does. A character that could steer a terminal is escaped.
func (p Patch) WriteText(w io.Writer) {
	if p.RenamedFrom != "" {
		fmt.Fprintf(w, "# %s was renamed to %s\n", plain.Path(p.RenamedFrom), plain.Path(p.Path))
	}
	if p.Hunks == "" {
		fmt.Fprintf(w, "# %s %s: %s\n", inert(p.Change.Change), plain.Path(p.Path), p.Omitted)
		return
	}
	from, to := plain.Path("a/"+p.Path), plain.Path("b/"+p.Path)
	switch p.Change.Change {
	case "added":
		from = "/dev/null"
	case "removed":
		to = "/dev/null"
	}
	// The tab tells patch where a name with spaces ends.
	end := ""
	if strings.Contains(p.Path, " ") {
		end = "\t"
	}
	fmt.Fprintf(w, "--- %s%s\n+++ %s%[2]s\n%[4]s", from, end, to, inert(p.Hunks))
}

// inert escapes control characters, those that reorder text, and bytes that are
// not UTF-8. It keeps tabs and the ends of lines, so that a patch still applies.
func inert(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		layout := r == '\n' || r == '\t' || strings.HasPrefix(s, "\r\n")
		if !layout && (unicode.IsControl(r) || r >= utf8.RuneSelf && (size == 1 || unicode.Is(unicode.Bidi_Control, r))) {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
