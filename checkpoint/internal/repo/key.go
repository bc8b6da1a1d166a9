package repo

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/store"
)

// maxKeyRaces bounds how often a run's key may be replaced while it is being read.
const maxKeyRaces = 5

// A keyState is what has been found out about a run's encryption. That never changes.
type keyState struct {
	codec
	// The rest is empty for a run that is not encrypted. wrapped is the object with that number.
	key     dataKey
	wrapped []byte
	number  uint64
}

// readKey returns the newest object in Keys and its number, or 0 if there is none.
func (r *Repo) readKey(ctx context.Context) (wrapped []byte, number uint64, err error) {
	for range maxKeyRaces {
		var numbers []uint64
		if numbers, err = r.Numbers(ctx, Keys); err != nil || len(numbers) == 0 {
			return nil, 0, err
		}
		number = numbers[len(numbers)-1]
		if wrapped, err = r.Get(ctx, Keys, NumberName(number)); !errors.Is(err, store.ErrMissing) {
			return wrapped, number, err
		}
	}
	return nil, 0, fmt.Errorf("the data key of run %q is listed, but cannot be read", r.run)
}

// findKey returns the run's state, or nil if there is a keyring and the run holds nothing yet.
func (r *Repo) findKey(ctx context.Context) (*keyState, error) {
	if known := r.key.Load(); known != nil {
		return known, nil
	}
	wrapped, number, err := r.readKey(ctx)
	if err == nil && number == 0 && r.keyring != nil {
		var found bool
		if found, err = r.hasData(ctx); !found {
			return nil, err
		}
		// A key is stored before any data, so this look settles it.
		wrapped, number, err = r.readKey(ctx)
	}
	if err != nil {
		return nil, err
	}
	state := &keyState{wrapped: wrapped, number: number}
	if number != 0 {
		if state.key, err = r.keyring.unwrap(r.run, wrapped); err != nil {
			return nil, err
		}
		block, _ := aes.NewCipher(state.key.Key) // unwrap has checked its size
		if state.aead, err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, err
		}
	}
	r.key.CompareAndSwap(nil, state)
	return r.key.Load(), nil
}

func (r *Repo) hasData(ctx context.Context) (bool, error) {
	for _, folder := range []Folder{Generations, Journal, Attachments, Packs} {
		if names, err := r.Names(ctx, folder); err != nil || len(names) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (r *Repo) readCodec(ctx context.Context) (codec, error) {
	state, err := r.findKey(ctx)
	if state == nil {
		return codec{}, err
	}
	return state.codec, nil
}

// writeCodec gives a new run its data key, if there is a keyring. With one, nothing is ever written in the clear.
func (r *Repo) writeCodec(ctx context.Context) (codec, error) {
	state, err := r.findKey(ctx)
	if state == nil && err == nil {
		key := dataKey{r.run, make([]byte, dataKeySize), r.keyring.recipients}
		_, _ = rand.Read(key.Key) // It never fails.
		// If another writer is quicker, its key counts.
		if _, err = r.putKey(ctx, 1, key); err == nil {
			state, err = r.findKey(ctx)
		}
	}
	switch {
	case err != nil:
		return codec{}, err
	case state == nil:
		return codec{}, fmt.Errorf("run %q was deleted while it was being made", r.run)
	case state.aead == nil && r.keyring != nil:
		return codec{}, keyError("run %q is not encrypted, and with a key nothing is written in the clear; "+
			"carry it on as a new run, with --from %[1]s and another --run-id", r.run)
	}
	return state.codec, nil
}

func (r *Repo) putKey(ctx context.Context, number uint64, key dataKey) (bool, error) {
	wrapped, err := key.wrap()
	if err != nil {
		return false, err
	}
	return r.Put(ctx, Keys, NumberName(number), wrapped)
}

// CheckWritable returns ErrKey if the run cannot be written to with this Repo's keyring, or its lack of one.
func (r *Repo) CheckWritable(ctx context.Context) error {
	_, err := r.writeCodec(ctx)
	return err
}

// KeepKey stores the run's data key again if it has been deleted or damaged, since
// all that is written would be of no use without it.
func (r *Repo) KeepKey(ctx context.Context) error {
	state := r.key.Load()
	if state == nil || state.aead == nil {
		return nil
	}
	for range maxKeyRaces {
		wrapped, number, err := r.readKey(ctx)
		if err != nil {
			return err
		}
		key := state.key
		if !bytes.Equal(wrapped, state.wrapped) {
			key, err = r.keyring.unwrap(r.run, wrapped)
		}
		switch {
		case errors.Is(err, pack.ErrDamaged):
			if _, err := r.Put(ctx, Keys, NumberName(number+1), state.wrapped); err != nil {
				return err
			}
			continue
		case err != nil && number <= state.number:
			// A change of recipients, which may leave this keyring out, takes a higher number.
			return fmt.Errorf("%s/%s has been written over: %w", Keys, NumberName(number), err)
		case err == nil && !bytes.Equal(key.Key, state.key.Key):
			return keyError("run %q has been deleted, and made again with another data key", r.run)
		}
		r.key.Store(&keyState{state.codec, state.key, wrapped, number})
		return nil
	}
	return pack.Damaged("the data key of run %q does not stay in the store", r.run)
}

// Rekey changes who can open the run's data key, and returns them all. With
// nothing to change it writes nothing. It returns nil if the run is not encrypted.
func (r *Repo) Rekey(ctx context.Context, add, remove []string) ([]string, error) {
	for range maxKeyRaces {
		wrapped, number, err := r.readKey(ctx)
		if number == 0 || err != nil {
			return nil, err
		}
		key, err := r.keyring.unwrap(r.run, wrapped)
		if err != nil {
			return nil, err
		}
		before := key.Recipients
		key.Recipients = slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, add))))
		key.Recipients = slices.DeleteFunc(key.Recipients, func(text string) bool { return slices.Contains(remove, text) })
		if len(key.Recipients) == 0 {
			return nil, keyError("that would leave no key that opens run %q", r.run)
		}
		if !slices.Equal(key.Recipients, before) {
			number++
			if own, err := r.putKey(ctx, number, key); err != nil {
				return nil, err
			} else if !own {
				continue
			}
		}
		if len(add)+len(remove) == 0 {
			return key.Recipients, nil
		}
		// Also when nothing has changed, to finish a call that was interrupted.
		names, err := r.Names(ctx, Keys)
		if err != nil {
			return nil, err
		}
		return key.Recipients, r.Delete(ctx, Keys, slices.DeleteFunc(names, func(name string) bool { return name >= NumberName(number) })...)
	}
	return nil, fmt.Errorf("another writer changed the keys of run %q %d times in a row", r.run, maxKeyRaces)
}
