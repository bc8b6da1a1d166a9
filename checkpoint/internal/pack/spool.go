package pack

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const spoolPattern = "spool-*"

// A spoolFile holds the frames of one pack: in a file without a name, so that
// nothing is left however the process ends, or in memory if the disk refuses.
type spoolFile struct {
	file   *os.File
	memory []byte
	size   int64
}

// append starts a file in dir, unless that is "".
func (s *spoolFile) append(dir string, data []byte) error {
	if s.size == 0 && dir != "" {
		if file, err := os.CreateTemp(dir, spoolPattern); err == nil {
			_ = os.Remove(file.Name()) // SweepSpool may have been quicker.
			s.file = file
		}
	}
	if s.file != nil {
		if _, err := s.file.WriteAt(data, s.size); err == nil {
			s.size += int64(len(data))
			return nil
		}
		s.memory = make([]byte, s.size, s.size+int64(len(data)))
		_, err := s.file.ReadAt(s.memory, 0)
		if s.close(); err != nil {
			return fmt.Errorf("spool: %w", err)
		}
		s.file = nil
	}
	s.memory, s.size = append(s.memory, data...), s.size+int64(len(data))
	return nil
}

func (s *spoolFile) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// Spooled is a sealed pack that waits for the store.
type Spooled struct {
	*Pack
	index  []byte
	frames spoolFile
}

// InMemory reports whether the disk had no room for the pack.
func (s *Spooled) InMemory() bool { return s.frames.file == nil }

// Body returns the object to store.
func (s *Spooled) Body() *io.SectionReader { return io.NewSectionReader(s, 0, s.Stored) }

// ReadAt reads the index, and behind it the frames.
func (s *Spooled) ReadAt(p []byte, offset int64) (int, error) {
	var frames io.ReaderAt = s.frames.file
	if s.InMemory() {
		frames = bytes.NewReader(s.frames.memory)
	}
	size := int64(len(s.index))
	n := copy(p, s.index[min(offset, size):])
	m, err := frames.ReadAt(p[n:], max(offset-size, 0))
	return n + m, err
}

// Discard frees the pack's disk space.
func (s *Spooled) Discard() { s.frames.close() }

// SweepSpool removes the empty files of writers that were killed in the moment
// between creating a file and unlinking it.
func SweepSpool(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if ok, _ := filepath.Match(spoolPattern, e.Name()); ok {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
