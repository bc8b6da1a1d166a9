package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
)

// Attach stores up to 4 MiB that the agent's conversation depends on. It lasts as
// long as the run, and a fork gets a copy.
func (r *Run) Attach(ctx context.Context, data []byte) error {
	if len(data) > repo.MaxObject {
		return errorOf(ErrInvalid, "an attachment of %d bytes is over the limit of %d", len(data), repo.MaxObject)
	}
	_, err := r.repo.Put(ctx, repo.Attachments, fmt.Sprintf("%019d-%s", time.Now().UnixNano(), rand.Text()), data)
	return err
}

// Attachments returns what Attach stored, oldest first. If some are damaged it
// returns the others, with ErrDamaged.
func (r *Run) Attachments(ctx context.Context) ([][]byte, error) {
	var all [][]byte
	damage, err := r.eachAttachment(ctx, func(_ string, data []byte) error {
		all = append(all, data)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, errors.Join(damage...)
}

// eachAttachment visits the sound ones in order, and returns what is wrong with the others.
func (r *Run) eachAttachment(ctx context.Context, visit func(name string, data []byte) error) (damage []error, err error) {
	names, err := r.repo.Names(ctx, repo.Attachments)
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(names, parallel.Requests) {
		data, errs := make([][]byte, len(batch)), make([]error, len(batch))
		err := parallel.Each(ctx, len(batch), batch, func(ctx context.Context, i int, name string) error {
			data[i], errs[i] = r.repo.Get(ctx, repo.Attachments, name)
			return nil
		})
		for i := 0; i < len(batch) && err == nil; i++ {
			if errors.Is(errs[i], ErrDamaged) {
				damage = append(damage, errs[i])
			} else if err = errs[i]; err == nil {
				err = visit(batch[i], data[i])
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return damage, nil
}
