package secret

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
)

const (
	// gram is how many bytes a search looks at first, and so the length of the shortest value.
	gram = 6
	// minFragment is how much of a random value is masked where the rest is missing.
	minFragment = 2 * gram
	// A value shorter than strong may be a password that can be guessed.
	strong = 16
	// maxEncoded is the length of the longest value that is also known in base64.
	maxEncoded = 256
)

// A Mark lets a later process find a value in a text without knowing it. It is the value's length
// and a short hash: 40 bits, or for a value that might be guessed only 20, which many guesses share.
// Journals store marks, so how one is made must never change.
type Mark string

// A Set is the secret values that are known. The zero value knows none, and still masks by format
// and by name. A nil Set masks nothing. It is safe for concurrent use.
type Set struct {
	mu     sync.RWMutex
	values map[string]bool
	marks  map[Mark]bool
	fresh  []Mark
	// clues are indexed by the hash of a gram, and hashes has a bit for each that is in use.
	clues  map[uint16][]clue
	hashes [1 << 16 / 64]uint64
}

// A clue says what a gram may be part of: of a value at an offset, or else of the start of a marked one.
type clue struct {
	value          string
	offset, length int
}

// AddEnviron adds the values of variables that are named like secrets or are among names,
// and the secrets inside other variables, such as a URL's password. environ is as from os.Environ.
func (s *Set) AddEnviron(environ []string, names ...string) {
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if (hintOf(name) >= maybeSecret || slices.Contains(names, name)) && !standsIn(value) {
			s.add(value)
		}
		s.learn(value, throughEscapes(value, evident))
	}
}

// learn adds what was found in a text, unless it could as well be a word in the next.
func (s *Set) learn(text string, spans []span) {
	for _, at := range spans {
		if value := text[at.start:at.end]; !ordinary(value) || skip(value, 0, isLetter) < len(value) {
			s.add(value)
		}
	}
}

func (s *Set) add(value string) {
	value = strings.TrimSpace(value)
	if strings.Contains(value, "\n") {
		// A diff, or a line's number, comes between the lines.
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); random(line) {
				s.insert(line)
			}
		}
	}
	if !s.insert(value) || len(value) < strong || len(value) > maxEncoded {
		return
	}
	// What comes before it in an encoded text decides which of these is there.
	for skipped := range 3 {
		rest := value[skipped:]
		s.insert(base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
}

// insert reports whether a value is new.
func (s *Set) insert(value string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(value) < gram || s.values[value] || strings.Contains(value, Mask) {
		return false
	}
	s.prepare()
	value = strings.Clone(value)
	s.values[value] = true
	s.index(hashGram(value), clue{value: value})
	if random(value) {
		for offset := gram; offset+gram <= len(value); offset += gram {
			s.index(hashGram(value[offset:]), clue{value: value, offset: offset})
		}
	}
	if mark := markOf(value); !s.marks[mark] {
		s.marks[mark], s.fresh = true, append(s.fresh, mark)
	}
	return true
}

// AddMarks adds the values that another process knew. It ignores what is no mark.
func (s *Set) AddMarks(marks []Mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, mark := range marks {
		s.insertMark(mark)
	}
}

// insertMark reports whether a mark is new.
func (s *Set) insertMark(mark Mark) bool {
	var c clue
	var hash uint16
	if _, err := fmt.Sscanf(string(mark), "%d:%4x", &c.length, &hash); err != nil || c.length < gram || s.marks[mark] {
		return false
	}
	s.prepare()
	s.marks[mark] = true
	if !slices.Contains(s.clues[hash], c) {
		s.index(hash, c)
	}
	return true
}

// NewMarks returns the marks of the values that have been added since it was last called.
func (s *Set) NewMarks() (marks []Mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	marks, s.fresh = s.fresh, nil
	return marks
}

func (s *Set) prepare() {
	if s.clues == nil {
		s.values, s.marks, s.clues = map[string]bool{}, map[Mark]bool{}, map[uint16][]clue{}
	}
}

func (s *Set) index(hash uint16, c clue) {
	s.clues[hash] = append(s.clues[hash], c)
	s.hashes[hash/64] |= 1 << (hash % 64)
}

func hashGram(text string) uint16 {
	var window uint64
	for i := range gram {
		window = window<<8 | uint64(text[i])
	}
	return hashWindow(window)
}

// hashWindow hashes the last gram that was shifted into window.
func hashWindow(window uint64) uint16 {
	return uint16((window & (1<<(8*gram) - 1)) * 0x9e3779b97f4a7c15 >> 48)
}

func markOf(value string) Mark {
	sum := sha256.Sum256([]byte(value))
	bits := 24
	if len(value) < strong {
		bits = 4
	}
	return Mark(fmt.Sprintf("%d:%04x%0*x", len(value), hashGram(value), bits/4, binary.BigEndian.Uint32(sum[:])>>(32-bits)))
}

// find returns the known values in a text, however they are escaped.
func (s *Set) find(text string) []span {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.clues) == 0 {
		return nil
	}
	return throughEscapes(text, func(text string) (spans []span) {
		var window uint64
		var last string // the value of the last span
		for i := range len(text) {
			window = window<<8 | uint64(text[i])
			if hash := hashWindow(window); s.hashes[hash/64]&(1<<(hash%64)) != 0 && i+1 >= gram {
				for _, c := range s.clues[hash] {
					if last != "" && c.value == last && i < spans[len(spans)-1].end {
						continue
					}
					if found, ok := s.follow(c, text, i+1-gram); ok {
						spans, last = append(spans, found), c.value
					}
				}
			}
		}
		return spans
	})
}

// follow returns the value that a clue points to, if it is at that place in the text.
func (s *Set) follow(c clue, text string, at int) (span, bool) {
	if c.value == "" {
		if c.length > len(text)-at {
			return span{}, false
		}
		found := span{at, at + c.length}
		return found, (c.length >= strong || standsAlone(text, found)) && s.marks[markOf(text[at:found.end])]
	}
	found := span{at, at}
	for i := c.offset; i < len(c.value) && found.end < len(text) && c.value[i] == text[found.end]; i++ {
		found.end++
	}
	for i := c.offset; i > 0 && found.start > 0 && c.value[i-1] == text[found.start-1]; i-- {
		found.start--
	}
	part := text[found.start:found.end]
	if len(part) == len(c.value) {
		return found, !ordinary(part) || standsAlone(text, found)
	}
	return found, len(part) >= minFragment && random(part)
}

// standsAlone reports whether a span is not part of a longer word.
func standsAlone(text string, s span) bool {
	joins := func(i int) bool { return i > 0 && i < len(text) && isAlnum(text[i-1]) && isAlnum(text[i]) }
	return !joins(s.start) && !joins(s.end)
}
