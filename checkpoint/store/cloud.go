//go:build cloud

package store

import (
	"context"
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
	"google.golang.org/api/googleapi"
)

const cloudBuilt = true

func openCloud(ctx context.Context, u *url.URL) (*bucket, error) {
	blobs, err := blob.OpenBucket(ctx, u.String())
	if err != nil {
		return nil, err
	}
	b := &bucket{blobs: blobs, put: func(ctx context.Context, key string, body Body) (string, error) {
		return "", upload(ctx, blobs, key, body)
	}}
	var google *storage.Client
	if blobs.As(&google) {
		google.SetRetry(storage.WithPolicy(storage.RetryNever))
		b.diagnose = diagnoseGoogle
		b.listAfter = func(as func(any) bool, key string) {
			var query *storage.Query
			if as(&query) {
				query.StartOffset = key
			}
		}
		return b, nil
	}
	b.diagnose = diagnoseAzure
	b.once = func(ctx context.Context) context.Context {
		return policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1})
	}
	return b, nil
}

func upload(ctx context.Context, blobs *blob.Bucket, key string, body Body) error {
	// Cancelling is the only way to keep a body that fails halfway from being stored short.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return blobs.Upload(ctx, key, cancelOnError{fromStart(body), cancel}, &blob.WriterOptions{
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

func diagnoseGoogle(err error) (status int, cause error) {
	if errors.Is(err, storage.ErrObjectNotExist) || errors.Is(err, storage.ErrBucketNotExist) {
		return http.StatusNotFound, err
	}
	if response, ok := errors.AsType[*googleapi.Error](err); ok {
		return response.Code, response
	}
	return 0, withoutURL(err)
}

func diagnoseAzure(err error) (status int, cause error) {
	// Its own message runs to a dozen lines.
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode, fmt.Errorf("status %d, %s", response.StatusCode, response.ErrorCode)
	}
	return 0, withoutURL(err)
}
