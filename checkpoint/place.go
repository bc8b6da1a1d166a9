package checkpoint

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
)

// An encrypted run's journal cannot tell a user without the key whether it is the run of
// their directory. So beside each claim lies a hash of the workspace's path.
const placeInfix = ".in-"

func (r *Run) placeHash(dir string) string {
	return fmt.Sprintf("%.16s", pack.Sum([]byte(r.id+"\x00"+dir)))
}

func (r *Run) notePlace(ctx context.Context, workspace string) error {
	if r.store.keyring == nil || r.ClaimNumber() == 0 {
		return nil
	}
	return r.repo.Touch(ctx, repo.Claims, repo.NumberName(r.ClaimNumber())+placeInfix+r.placeHash(realPath(workspace)))
}

// StartedAbove returns when an encrypted run was last started, and its workspace then if
// that is dir or lies above it. The time is zero if the run does not say. It takes no key.
func (r *Run) StartedAbove(ctx context.Context, dir string) (workspace string, at time.Time, err error) {
	var hash string
	claims, err := r.repo.List(ctx, repo.Claims)
	for _, o := range claims {
		if _, suffix, ok := strings.Cut(o.Name, placeInfix); ok {
			hash, at = suffix, o.ModTime
		}
	}
	for ; r.placeHash(dir) != hash; dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return "", at, err
		}
	}
	return dir, at, err
}
