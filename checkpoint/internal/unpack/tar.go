package unpack

import (
	"archive/tar"
	"context"
	"fmt"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// Tar adds all that is below root to an archive, under prefix. It calls wrote
// with each further amount of content.
func Tar(ctx context.Context, archive *tar.Writer, prefix string, root *tree.Node, r *pack.Reader, wrote func(int64)) error {
	for path, n := range root.Paths(prefix) {
		// PAX keeps the nanoseconds, and names of any length and any bytes.
		header := tar.Header{Name: path, Mode: int64(n.Mode), ModTime: n.MTime.Time(), Format: tar.FormatPAX}
		var chunks []pack.Hash
		switch n.Kind {
		case tree.File:
			header.Typeflag, header.Size, chunks = tar.TypeReg, n.Size, n.Chunks
		case tree.Dir:
			header.Typeflag, header.Name = tar.TypeDir, path+"/"
		case tree.Symlink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, n.Target, 0o777
		default:
			continue
		}
		if err := archive.WriteHeader(&header); err != nil {
			return fmt.Errorf("archive %q: %w", path, err)
		}
		for _, h := range chunks {
			if err := ctx.Err(); err != nil {
				return err
			}
			blob, err := r.Blob(ctx, h)
			if err == nil {
				_, err = archive.Write(blob)
			}
			if err != nil {
				return fmt.Errorf("archive %q: %w", path, err)
			}
			wrote(int64(len(blob)))
		}
	}
	return nil
}
