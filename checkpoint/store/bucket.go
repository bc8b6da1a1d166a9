package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
)

// A cloud is one bucket as its SDK reaches it, with whole keys and the SDK's own errors. It sends each request once.
type cloud interface {
	// put creates an object if it is absent.
	put(ctx context.Context, key string, body Body) (version string, err error)
	get(ctx context.Context, key string, offset, n int64) ([]byte, error)
	// list returns what is directly under a prefix. It may leave out the keys up to after.
	list(ctx context.Context, prefix, after string) ([]Object, error)
	delete(ctx context.Context, key string) error
	// diagnose returns the HTTP status behind an error, or 0, and the part of it that is worth reading.
	diagnose(error) (status int, cause error)
	Close() error
}

// A bucket is object storage, with one set of credentials.
type bucket struct {
	cloud
	// prefix is empty, or ends in a slash.
	prefix string
}

func (b *bucket) status(err error) int {
	status, _ := b.diagnose(err)
	return status
}

func (b *bucket) Create(ctx context.Context, key string, body Body) (string, error) {
	version, err := b.put(ctx, b.prefix+key, body)
	if errors.Is(err, ErrExists) || b.status(err) == http.StatusPreconditionFailed {
		return "", ErrExists
	}
	return version, b.explain("write", key, err)
}

func (b *bucket) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	data, err := b.get(ctx, b.prefix+key, offset, n)
	switch b.status(err) {
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", key, ErrMissing)
	case http.StatusRequestedRangeNotSatisfiable:
		return nil, nil
	}
	return data, b.explain("read", key, err)
}

func (b *bucket) List(ctx context.Context, folder, after string) ([]Object, error) {
	prefix := b.prefix + folder + "/"
	list, err := b.list(ctx, prefix, after)
	if err != nil {
		return nil, b.explain("list", folder, err)
	}
	for i, o := range list {
		list[i].Name = strings.TrimSuffix(strings.TrimPrefix(o.Name, prefix), "/")
	}
	slices.SortFunc(list, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(list, func(o Object) bool { return o.Name <= after }), nil
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	if err := b.delete(ctx, b.prefix+key); b.status(err) != http.StatusNotFound {
		return b.explain("delete", key, err)
	}
	return nil
}

// withoutURL drops the request's URL from a network error: it may hold a signature.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// explain names the operation, and marks the failures that may pass.
func (b *bucket) explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	status, cause := b.diagnose(err)
	err = fmt.Errorf("%s %s%s: %w", verb, b.prefix, key, cause)
	var code string
	if answer, ok := errors.AsType[smithy.APIError](cause); ok {
		code = answer.ErrorCode()
	}
	// S3 gives these under a status that says something else.
	switch code {
	case "RequestTimeout", "IncompleteBody":
		return Transient(err)
	case "RequestTimeTooSkewed":
		return fmt.Errorf("this machine's clock is too far from the store's; set it right: %w", err)
	case "ExpiredToken", "InvalidToken", "TokenRefreshRequired":
		status = http.StatusUnauthorized
	}
	switch status {
	case http.StatusNotImplemented:
		if verb != "write" {
			return err
		}
		return fmt.Errorf("the store does not implement this write: it must support conditional writes (If-None-Match), "+
			"and one that lacks the newer checksums needs request_checksum_calculation=when_required in its URL: %w", err)
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
	case http.StatusNotFound:
		return fmt.Errorf("the bucket does not exist: %w", err)
	case http.StatusUnauthorized, http.StatusForbidden:
		return refused{fmt.Errorf("the store refused these credentials: %w", err)}
	default:
		if status >= http.StatusMultipleChoices && status < http.StatusInternalServerError {
			return err
		}
	}
	return Transient(err)
}
