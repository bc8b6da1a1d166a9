package coordinator

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode/utf8"
)

const (
	maxDeclarationsFile = 16 << 20
	// maxRefusals keeps a file of rubbish from flooding the log.
	maxRefusals = 20
)

// declarationsFile follows an append-only JSONL file that the agent controls.
type declarationsFile struct {
	name string
	info fs.FileInfo // as last read
	// offset and lines count the whole lines that have been read.
	offset int64
	lines  int
	// unreadable is set while a failure to read it has been reported.
	unreadable bool
}

// readOn gives accept the paths that were added since the last call, and returns the new refusals.
func (f *declarationsFile) readOn(accept func(Declaration) *Refusal) []Refusal {
	added, err := f.added()
	if err != nil {
		if f.unreadable || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		f.unreadable = true
		return []Refusal{{Reason: "unreadable_file", Err: err}}
	}
	f.unreadable = false
	var refusals []Refusal
	refused := 0
	for line := range bytes.Lines(added) {
		number := f.lines + 1
		// A last line with no end may still be growing, so it is read again next time.
		if bytes.HasSuffix(line, []byte("\n")) {
			f.offset, f.lines = f.offset+int64(len(line)), number
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		d, err := parseDeclaration(line)
		refusal := &Refusal{Reason: "bad_line", Err: err}
		if err == nil {
			if refusal = accept(d); refusal == nil {
				continue
			}
		}
		if refusal.Line, refused = number, refused+1; refused <= maxRefusals {
			refusals = append(refusals, *refusal)
		}
	}
	if refused > maxRefusals {
		last := &refusals[maxRefusals-1]
		last.Err = fmt.Errorf("%w; %d later lines were refused too", last.Err, refused-maxRefusals)
	}
	return refusals
}

func (f *declarationsFile) added() ([]byte, error) {
	// The agent could put a pipe here to block the read, or a link to a file that only the sidecar can see.
	file, err := os.OpenFile(f.name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", f.name)
	case info.Size() > maxDeclarationsFile:
		return nil, fmt.Errorf("%s is over the limit of %dMiB", f.name, maxDeclarationsFile>>20)
	case f.info != nil && os.SameFile(f.info, info) && info.Size() == f.info.Size() && info.ModTime().Equal(f.info.ModTime()):
		return nil, nil
	case f.info == nil || !os.SameFile(f.info, info) || info.Size() <= f.info.Size() || !f.atLineStart(file):
		// It was written anew rather than appended to.
		f.offset, f.lines = 0, 0
	}
	f.info = info
	return io.ReadAll(io.NewSectionReader(file, f.offset, info.Size()-f.offset))
}

func (f *declarationsFile) atLineStart(file io.ReaderAt) bool {
	var before [1]byte
	_, err := file.ReadAt(before[:], f.offset-1)
	return err == nil && before[0] == '\n'
}

// parseDeclaration's errors quote nothing, since the line could be anything.
func parseDeclaration(line []byte) (Declaration, error) {
	var d Declaration
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(line, &d); {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return d, errors.New("the line is not UTF-8 text; save the file as UTF-8")
	case err != nil && (!errors.As(err, &mistyped) || mistyped.Field == ""):
		return d, errors.New(`the line is not one JSON object of the form {"version":1,"kind":"file","path":"/abs"}`)
	}
	return d, d.Check()
}
