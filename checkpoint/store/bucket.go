package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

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

// A bucket is object storage. The SDKs read a credentials file only once, so it opens another when they are refused.
type bucket struct {
	open    func() (cloud, error)
	current atomic.Pointer[cloud]
	// prefix is empty, or ends in a slash.
	prefix string
}

// refused marks a failure that other credentials might not meet.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

func (b *bucket) reopen() error {
	// The old one is not closed: requests may be using it, and its idle connections time out.
	fresh, err := b.open()
	if err == nil {
		b.current.Store(&fresh)
	}
	return err
}

// request returns the status of a failure, or 0, and its explanation.
func (b *bucket) request(verb, key string, send func(cloud) error) (status int, err error) {
	for try := 1; ; try++ {
		used := b.current.Load()
		if err = send(*used); err == nil {
			return 0, nil
		}
		status, cause := (*used).diagnose(err)
		if err = explain(verb, b.prefix+key, status, cause); try > 1 || !errors.As(err, new(refused)) {
			return status, err
		}
		if b.current.Load() == used {
			if openErr := b.reopen(); openErr != nil {
				return status, errors.Join(err, openErr)
			}
		}
	}
}

func (b *bucket) Create(ctx context.Context, key string, body Body) (version string, err error) {
	status, err := b.request("write", key, func(c cloud) (err error) {
		version, err = c.put(ctx, b.prefix+key, body)
		return err
	})
	if errors.Is(err, ErrExists) || status == http.StatusPreconditionFailed {
		return "", ErrExists
	}
	// MinIO refuses before it has read a large body, and hangs up. The reset often overtakes its answer.
	const large = 64 << 10
	if status == 0 && errors.As(err, new(transient)) && body.Size() > large {
		if _, readErr := b.Read(ctx, key, 0, 1); readErr == nil {
			return "", ErrExists
		}
	}
	return version, err
}

func (b *bucket) Read(ctx context.Context, key string, offset, n int64) (data []byte, err error) {
	status, err := b.request("read", key, func(c cloud) (err error) {
		data, err = c.get(ctx, b.prefix+key, offset, n)
		return err
	})
	switch status {
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", key, ErrMissing)
	case http.StatusRequestedRangeNotSatisfiable:
		return nil, nil
	}
	return data, err
}

func (b *bucket) List(ctx context.Context, folder, after string) (list []Object, err error) {
	prefix := b.prefix + folder + "/"
	_, err = b.request("list", folder, func(c cloud) (err error) {
		list, err = c.list(ctx, prefix, after)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, o := range list {
		list[i].Name = strings.TrimSuffix(strings.TrimPrefix(o.Name, prefix), "/")
	}
	slices.SortFunc(list, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(list, func(o Object) bool { return o.Name <= after }), nil
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	if status, err := b.request("delete", key, func(c cloud) error { return c.delete(ctx, b.prefix+key) }); status != http.StatusNotFound {
		return err
	}
	return nil
}

func (*bucket) Link(context.Context, string, string) error { return nil }

func (*bucket) Tidy(context.Context, string, bool) error { return nil }

func (b *bucket) Close() error { return (*b.current.Load()).Close() }

// withoutURL drops the request's URL from a network error: it may hold a signature.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// explain names the operation, and marks the failures that may pass.
func explain(verb, key string, status int, cause error) error {
	err := fmt.Errorf("%s %s: %w", verb, key, cause)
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
