//go:build cloud

package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"cloud.google.com/go/storage"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob" // azblob://
	_ "gocloud.dev/blob/gcsblob"   // gs://
	"gocloud.dev/gcerrors"
	"google.golang.org/api/googleapi"
)

const cloudBuilt = true

// portable is a bucket of Google's or Azure's, through gocloud.dev.
type portable struct{ *blob.Bucket }

func openCloud(ctx context.Context, u *url.URL) (cloud, error) {
	blobs, err := blob.OpenBucket(ctx, u.String())
	if err != nil {
		return nil, err
	}
	var google *storage.Client
	if blobs.As(&google) {
		google.SetRetry(storage.WithPolicy(storage.RetryNever))
	}
	return portable{blobs}, nil
}

// once keeps Azure's SDK from retrying.
func once(ctx context.Context) context.Context {
	return policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1})
}

func (p portable) get(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	r, err := p.NewRangeReader(once(ctx), key, offset, n, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	buf := make([]byte, max(0, min(n, r.Size()-offset)))
	_, err = io.ReadFull(r, buf)
	return buf, err
}

func (p portable) list(ctx context.Context, prefix, after string) (list []Object, _ error) {
	it := p.List(&blob.ListOptions{Prefix: prefix, Delimiter: "/", BeforeList: func(as func(any) bool) error {
		var query *storage.Query
		if after != "" && as(&query) {
			query.StartOffset = prefix + after
		}
		return nil
	}})
	for {
		o, err := it.Next(once(ctx))
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut connection, not the end of the list
			return list, nil
		} else if err != nil {
			return nil, err
		}
		list = append(list, Object{Name: o.Key, Size: o.Size, ModTime: o.ModTime, Version: hex.EncodeToString(o.MD5)})
	}
}

func (p portable) delete(ctx context.Context, key string) error { return p.Delete(once(ctx), key) }

func (p portable) put(ctx context.Context, key string, body Body) (string, error) {
	// Cancelling is the only way to keep a body that fails halfway from being stored short.
	ctx, cancel := context.WithCancel(once(ctx))
	defer cancel()
	err := p.Upload(ctx, key, cancelOnError{fromStart(body), cancel}, &blob.WriterOptions{
		ContentType: "application/octet-stream", IfNotExist: true, MaxConcurrency: 2,
		BeforeWrite: func(as func(any) bool) error {
			// Left alone, Google's writer takes a buffer of 16 MiB for even the smallest object.
			var w *storage.Writer
			if as(&w) {
				w.ChunkSize = 0
			}
			return nil
		},
	})
	if gcerrors.Code(err) == gcerrors.FailedPrecondition {
		err = ErrExists
	}
	return "", err
}

type cancelOnError struct {
	io.Reader
	cancel func()
}

func (r cancelOnError) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.cancel()
	}
	return n, err
}

// diagnose cannot go by the portable error codes: they report a refused permission and an unknown host as "not found".
func (portable) diagnose(err error) (status int, cause error) {
	if errors.Is(err, storage.ErrObjectNotExist) || errors.Is(err, storage.ErrBucketNotExist) {
		return http.StatusNotFound, err
	}
	if response, ok := errors.AsType[*googleapi.Error](err); ok {
		return response.Code, response
	}
	// Azure's own message runs to a dozen lines.
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode, fmt.Errorf("status %d, %s", response.StatusCode, response.ErrorCode)
	}
	return 0, withoutURL(err)
}
