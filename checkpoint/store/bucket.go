package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

// A bucket is object storage, with one set of credentials. It sends each request once.
type bucket struct {
	blobs *blob.Bucket
	// prefix is empty, or ends in a slash.
	prefix string
	// put creates an object if it is absent.
	put func(ctx context.Context, key string, body Body) (version string, err error)
	// diagnose returns the HTTP status behind one of the SDK's errors, or 0, and
	// the part of it that is worth reading. The portable error codes will not do:
	// they report a refused permission and an unknown host as "not found".
	diagnose func(error) (status int, cause error)
	// listAfter, if set, edits the SDK's request so that a listing skips the pages before key.
	listAfter func(as func(any) bool, key string)
	// once, if set, marks a context so that the SDK does not retry under it.
	once func(context.Context) context.Context
}

func (b *bucket) context(ctx context.Context) context.Context {
	if b.once == nil {
		return ctx
	}
	return b.once(ctx)
}

func (b *bucket) status(err error) int {
	status, _ := b.diagnose(err)
	return status
}

func (b *bucket) Create(ctx context.Context, key string, body Body) (string, error) {
	version, err := b.put(b.context(ctx), b.prefix+key, body)
	if gcerrors.Code(err) == gcerrors.FailedPrecondition || b.status(err) == http.StatusPreconditionFailed {
		return "", ErrExists
	}
	return version, b.explain("write", key, err)
}

func (b *bucket) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	r, err := b.blobs.NewRangeReader(b.context(ctx), b.prefix+key, offset, n, nil)
	switch status := b.status(err); {
	case status == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", key, ErrMissing)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return nil, nil
	case err != nil:
		return nil, b.explain("read", key, err)
	}
	defer func() { _ = r.Close() }()
	buf := make([]byte, max(0, min(n, r.Size()-offset)))
	_, err = io.ReadFull(r, buf)
	return buf, b.explain("read", key, err)
}

func (b *bucket) List(ctx context.Context, folder, after string) ([]Object, error) {
	ctx = b.context(ctx)
	var list []Object
	opts := &blob.ListOptions{Prefix: b.prefix + folder + "/", Delimiter: "/"}
	if after != "" && b.listAfter != nil {
		opts.BeforeList = func(as func(any) bool) error { b.listAfter(as, opts.Prefix+after); return nil }
	}
	for it := b.blobs.List(opts); ; {
		o, err := it.Next(ctx)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut connection, not the end of the list
			slices.SortFunc(list, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
			return list, nil
		} else if err != nil {
			return nil, b.explain("list", folder, err)
		}
		if o.Key != opts.Prefix && path.Base(o.Key) > after {
			list = append(list, Object{Name: path.Base(o.Key), Size: o.Size, ModTime: o.ModTime, Version: hex.EncodeToString(o.MD5)})
		}
	}
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	if err := b.blobs.Delete(b.context(ctx), b.prefix+key); b.status(err) != http.StatusNotFound {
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
