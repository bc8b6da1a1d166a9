package checkpoint

import (
	"fmt"
	"io"
	"os"

	"filippo.io/age"

	"agent-sidecar/checkpoint/internal/repo"
)

const maxKeyFile = 1 << 20

// Keys open encrypted runs, and encrypt new ones.
type Keys = repo.Keyring

// NewKey returns a new age identity, which is secret, and its public key.
func NewKey() (identity, recipient string, err error) {
	id, err := age.GenerateX25519Identity()
	if err != nil {
		return "", "", err
	}
	return id.String(), id.Recipient().String(), nil
}

// CheckRecipient returns ErrInvalid unless text is an age public key.
func CheckRecipient(text string) error {
	if err := repo.CheckRecipient(text); err != nil {
		return kindError{err, ErrInvalid}
	}
	return nil
}

// LoadKeys reads an age identity file, or returns ErrKey. A new run can be opened
// by each identity in it, and by the owners of the further public keys.
func LoadKeys(path string, recipients ...string) (*Keys, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKey, err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKey, err)
	}
	ring, err := repo.NewKeyring(string(text), recipients)
	if err != nil {
		return nil, errorOf(ErrKey, "%s: %w", path, err)
	}
	return ring, nil
}

// WithKeys returns the same store, with these keys or for nil none. With keys it
// still reads a run that is not encrypted, but does not add to one.
func (s *Store) WithKeys(keys *Keys) *Store {
	return &Store{s.location, s.backend, keys}
}
