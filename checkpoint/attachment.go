package checkpoint

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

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
	names, err := r.repo.Names(ctx, repo.Attachments)
	if err != nil {
		return nil, err
	}
	all := make([][]byte, len(names))
	damage, err := r.repo.GetEach(ctx, repo.Attachments, names, func(i int, data []byte) error {
		all[i] = data
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(data []byte) bool { return data == nil }), damage
}

// copyAttachments leaves behind those that are damaged, which are of no use to either run.
func (r *Run) copyAttachments(ctx context.Context, from *Run) error {
	names, err := from.repo.Names(ctx, repo.Attachments)
	if err == nil {
		_, err = from.repo.GetEach(ctx, repo.Attachments, names, func(i int, data []byte) error {
			_, err := r.repo.Put(ctx, repo.Attachments, names[i], data)
			return err
		})
	}
	return err
}
