package config

import (
	"context"
	"errors"

	"agent-sidecar/checkpoint"
)

// StoreKeys reads the store's key file. It returns nil if none is set.
func (c *Config) StoreKeys() (*checkpoint.Keys, error) {
	if c.StoreKeyFile == "" {
		return nil, nil
	}
	keys, err := checkpoint.LoadKeys(c.StoreKeyFile, c.StoreRecipients...)
	if err != nil {
		return nil, c.Invalid("store_key_file", err)
	}
	return keys, nil
}

// OpenStore opens the store with its keys. The program opens it in no other way,
// so that a key that is set is never passed over.
func (c *Config) OpenStore(ctx context.Context) (*checkpoint.Store, error) {
	keys, err := c.StoreKeys()
	if err != nil {
		return nil, err
	}
	store, err := checkpoint.Open(ctx, c.Store)
	if err != nil {
		return nil, c.Invalid("store", err)
	}
	return store.WithKeys(keys), nil
}

func (c *Config) checkRecipients() error {
	if len(c.StoreRecipients) > 0 && c.StoreKeyFile == "" {
		return errors.New("this needs store_key_file too; without it nothing would be encrypted")
	}
	for _, text := range c.StoreRecipients {
		if err := checkpoint.CheckRecipient(text); err != nil {
			return err
		}
	}
	return nil
}
