//go:build cloud

package store

import (
	"context"
	"errors"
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
	var google *storage.Client
	if blobs.As(&google) {
		google.SetRetry(storage.WithPolicy(storage.RetryNever))
		return &bucket{blobs: blobs, status: googleStatus, beforeWrite: googleUnbuffered}, nil
	}
	return &bucket{blobs: blobs, status: azureStatus, once: func(ctx context.Context) context.Context {
		return policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1})
	}}, nil
}

// googleUnbuffered streams an object in one request. By default even the
// smallest takes a buffer of 16 MiB.
func googleUnbuffered(as func(any) bool) error {
	var w *storage.Writer
	if as(&w) {
		w.ChunkSize = 0
	}
	return nil
}

func googleStatus(err error) int {
	if errors.Is(err, storage.ErrObjectNotExist) || errors.Is(err, storage.ErrBucketNotExist) {
		return http.StatusNotFound
	}
	if response, ok := errors.AsType[*googleapi.Error](err); ok {
		return response.Code
	}
	return 0
}

func azureStatus(err error) int {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode
	}
	return 0
}
