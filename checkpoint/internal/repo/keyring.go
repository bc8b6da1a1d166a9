package repo

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"

	"agent-sidecar/checkpoint/internal/pack"
)

const dataKeySize = 32

// ErrKey means that a key is missing, or is not the one that the run needs.
var ErrKey = errors.New("the store key is missing or wrong")

func keyError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrKey, fmt.Errorf(format, args...))
}

// A Keyring opens the data keys of runs, and says who can open that of a new one.
type Keyring struct {
	identities []age.Identity
	recipients []string
}

// NewKeyring reads an age identity file. New runs are for its identities and the
// further recipients. No error quotes the file.
func NewKeyring(identityFile string, recipients []string) (*Keyring, error) {
	k, number := new(Keyring), 0
	for line := range strings.Lines(strings.NewReplacer("\uFEFF", "", "\r\n", "\n", "\r", "\n").Replace(identityFile)) {
		if number, line = number+1, strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if id, err := age.ParseX25519Identity(line); err == nil {
			k.identities, k.recipients = append(k.identities, id), append(k.recipients, id.Recipient().String())
		} else if id, err := age.ParseHybridIdentity(line); err == nil {
			k.identities, k.recipients = append(k.identities, id), append(k.recipients, id.Recipient().String())
		} else {
			return nil, keyError("line %d is %s; 'sidecar keygen' makes a key", number, notAnIdentity(line))
		}
	}
	if len(k.identities) == 0 {
		return nil, keyError("the file holds no key; 'sidecar keygen' makes one")
	}
	k.recipients = append(k.recipients, recipients...)
	_, err := dataKey{Recipients: k.recipients}.wrap()
	return k, err
}

func notAnIdentity(line string) string {
	switch {
	case strings.HasPrefix(line, "age1"):
		return "a public key, where the secret one is needed"
	case strings.HasPrefix(line, "AGE-SECRET-KEY-"):
		return "a secret key that is cut short or mistyped"
	case strings.HasPrefix(line, "AGE-PLUGIN-"), strings.HasPrefix(line, "age-encryption.org/"), strings.HasPrefix(line, "-----BEGIN"):
		return "of an SSH key, a plugin's key or a key under a passphrase, which cannot be used"
	case strings.ContainsRune(line, 0):
		return "not UTF-8 text"
	}
	return "not an age identity (AGE-SECRET-KEY-1…)"
}

// CheckRecipient returns an error unless text is an age public key.
func CheckRecipient(text string) error {
	_, err := parseRecipient(text)
	return err
}

func parseRecipient(text string) (age.Recipient, error) {
	if r, err := age.ParseX25519Recipient(text); err == nil {
		return r, nil
	}
	if r, err := age.ParseHybridRecipient(text); err == nil {
		return r, nil
	}
	if strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-") {
		return nil, errors.New("a secret key was given where a public one (age1…) belongs")
	}
	return nil, fmt.Errorf("%.16q… is not an age public key (age1…)", text)
}

// A dataKey is what an object in the Keys folder holds, encrypted with age.
type dataKey struct {
	Run string `json:"run_id"`
	Key []byte `json:"key"`
	// Recipients are kept because an age file does not tell them, and a change has to name them all again.
	Recipients []string `json:"recipients"`
}

func (d dataKey) wrap() ([]byte, error) {
	d.Recipients = slices.Compact(slices.Sorted(slices.Values(d.Recipients)))
	recipients := make([]age.Recipient, len(d.Recipients))
	for i, text := range d.Recipients {
		var err error
		if recipients[i], err = parseRecipient(text); err != nil {
			return nil, err
		}
	}
	var wrapped bytes.Buffer
	w, err := age.Encrypt(&wrapped, recipients...)
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(w).Encode(d), w.Close())
	return wrapped.Bytes(), err
}

func (k *Keyring) unwrap(run string, wrapped []byte) (d dataKey, err error) {
	if k == nil {
		return d, keyError("run %q is encrypted; give its key with --store-key-file", run)
	}
	r, err := age.Decrypt(bytes.NewReader(wrapped), k.identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return d, keyError("run %q is encrypted for other keys than those in --store-key-file", run)
	}
	var content []byte
	if err == nil {
		content, err = io.ReadAll(r)
	}
	if err != nil || json.Unmarshal(content, &d) != nil || len(d.Key) != dataKeySize {
		return d, pack.Damaged("the data key of run %q cannot be decrypted", run)
	}
	if d.Run != run {
		return d, keyError("the data key in run %q is that of run %q; an encrypted run cannot be renamed, but --from copies it", run, d.Run)
	}
	return d, nil
}
