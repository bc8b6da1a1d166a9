package repo

import (
	"crypto/aes"
	"crypto/cipher"
	"slices"
	"testing"
)

// Someone without the key may rewrite an object and its checksum. It then opens as what was written, or not at all.
func FuzzSealedObject(f *testing.F) {
	block, err := aes.NewCipher(make([]byte, dataKeySize))
	if err != nil {
		f.Fatal(err)
	}
	var c codec
	if c.aead, err = cipher.NewGCMWithRandomNonce(block); err != nil {
		f.Fatal(err)
	}
	const content = `{"version":1,"generation":1}`
	line := func(stored []byte) []byte { return stored[:len(stored)-checksumSize] }
	genuine := c.encode(Generations, "1", []byte(content))
	if got, err := c.decode(Generations, "1", genuine); string(got) != content {
		f.Fatalf("the genuine object opens as %q, %v", got, err)
	}
	f.Add(line(genuine))
	f.Add(line(c.encode(Generations, "2", []byte("another generation"))))
	f.Add(line(c.encode(Journal, "1", []byte("another folder"))))
	f.Add([]byte("in the clear"))
	f.Fuzz(func(t *testing.T, forged []byte) {
		if got, err := c.decode(Generations, "1", slices.Concat(forged, checksumLine(forged))); err == nil && string(got) != content {
			t.Errorf("it opens as %q", got)
		}
	})
}
