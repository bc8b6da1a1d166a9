package ignore

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
)

// maxIndexSize bounds an index file, and the paths that it unfolds into.
const maxIndexSize = 128 << 20

var errIndex = errors.New("the git index is malformed, or of an unknown version")

// parseIndex returns the paths in a git index of version 2, 3 or 4. A split
// index also gives the name of the shared index that holds the rest.
func parseIndex(data []byte, hashSize int) (paths []string, shared string, err error) {
	return readIndex(data, hashSize, func([]byte) {})
}

// Staged returns what an index stages, without what it caches of the files on disk. It is "" if it cannot be read.
func Staged(index []byte) string {
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		var entries []byte
		paths, shared, err := readIndex(index, hashSize, func(entry []byte) { entries = append(append(entries, entry[24:28]...), entry[40:]...) })
		if err == nil {
			return strings.Join(append(paths, shared, string(entries)), "\x00")
		}
	}
	return ""
}

// readIndex is parseIndex, and visits each entry's stat data, object and flags.
func readIndex(data []byte, hashSize int, visit func(entry []byte)) (paths []string, shared string, err error) {
	const statSize, extendedFlag = 40, 0x4000
	if len(data) < 12+hashSize || string(data[:4]) != "DIRC" {
		return nil, "", errIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return nil, "", errIndex
	}
	rest, previous, total := data[12:len(data)-hashSize], "", 0
	for range count {
		start := statSize + hashSize + 2
		if len(rest) < start+2 {
			return nil, "", errIndex
		}
		if binary.BigEndian.Uint16(rest[start-2:])&extendedFlag != 0 {
			start += 2
		}
		visit(rest[:start])
		prefix := ""
		if version == 4 {
			drop, width := offsetVarint(rest[start:])
			if width == 0 || drop > len(previous) {
				return nil, "", errIndex
			}
			prefix, start = previous[:len(previous)-drop], start+width
		}
		length := bytes.IndexByte(rest[start:], 0)
		end := start + length + 1
		if version < 4 {
			end = (end + 7) &^ 7
		}
		if total += len(prefix) + length; length < 0 || end > len(rest) || total > maxIndexSize {
			return nil, "", errIndex
		}
		previous = prefix + string(rest[start:start+length])
		paths, rest = append(paths, previous), rest[end:]
	}
	shared, err = sharedIndex(rest, hashSize)
	return paths, shared, err
}

func sharedIndex(extensions []byte, hashSize int) (name string, err error) {
	for len(extensions) > 0 {
		if len(extensions) < 8 || int64(binary.BigEndian.Uint32(extensions[4:])) > int64(len(extensions)-8) {
			return "", errIndex
		}
		body := extensions[8:][:binary.BigEndian.Uint32(extensions[4:])]
		switch signature := string(extensions[:4]); {
		case signature == "link" && len(body) >= hashSize:
			if hash := body[:hashSize]; len(bytes.Trim(hash, "\x00")) > 0 {
				name = "sharedindex." + hex.EncodeToString(hash)
			}
		case signature != "sdir" && (signature[0] < 'A' || signature[0] > 'Z'):
			// Only the extensions that start with a capital may be passed over.
			return "", errIndex
		}
		extensions = extensions[8+len(body):]
	}
	return name, nil
}

// offsetVarint reads git's own variable-length number. Its width is 0 if it is malformed.
func offsetVarint(b []byte) (value, width int) {
	for i, c := range b[:min(len(b), 4)] {
		value = value<<7 | int(c&0x7f)
		if c < 0x80 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}
