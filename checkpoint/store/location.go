package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// A Location says where a store is.
type Location struct {
	// Dir is the absolute path of a directory store, and empty for a bucket.
	Dir string

	bucket url.URL // without a path or a prefix
	prefix string
}

// A scheme with too few slashes is a mistyped URL, not a directory.
var urlStart = regexp.MustCompile(`^(?i)([a-z][a-z0-9+.-]*://|(s3|gs|azblob|file):)`)

// Parse reads a directory path or a URL, without any I/O. Its errors do not
// repeat the text, which might hold a secret.
func Parse(text string) (Location, error) {
	if text == "" {
		return Location{}, errors.New("it is empty")
	}
	if !urlStart.MatchString(text) {
		dir, err := filepath.Abs(text)
		return Location{Dir: dir}, err
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return Location{}, errors.New("the URL is malformed")
	case u.User != nil:
		return Location{}, errors.New("the URL holds credentials; give them through the cloud's own environment variables")
	case u.Scheme == "file":
		if (u.Host != "" && u.Host != "localhost") || u.Path == "" || u.RawQuery != "" || u.Fragment != "" {
			return Location{}, errors.New("a file URL is file:// and an absolute path, as in file:///var/checkpoints")
		}
		return Location{Dir: filepath.Clean(u.Path)}, nil
	case u.Scheme == "gs" || u.Scheme == "azblob":
		if !cloudBuilt {
			return Location{}, fmt.Errorf("this binary was built without %s:// stores; build it with -tags cloud", u.Scheme)
		}
	case u.Scheme != "s3":
		return Location{}, fmt.Errorf("%s:// is not a kind of store; use a directory, file://, s3://, gs:// or azblob://", u.Scheme)
	}
	if u.Host == "" {
		return Location{}, fmt.Errorf("the URL names no bucket; write %s://BUCKET/PREFIX", u.Scheme)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return Location{}, errors.New("the URL's query is malformed")
	}
	prefix := strings.Trim(filepath.Join("/", u.Path, query.Get("prefix")), "/")
	if strings.ContainsFunc(prefix, unicode.IsControl) {
		return Location{}, errors.New("the URL's prefix holds a control character")
	}
	query.Del("prefix")
	return Location{bucket: url.URL{Scheme: u.Scheme, Host: u.Host, RawQuery: query.Encode()}, prefix: prefix}, nil
}

// String leaves out a URL's parameters, so that it is safe to log.
func (l Location) String() string {
	if l.Dir != "" {
		return l.Dir
	}
	return strings.TrimSuffix(l.bucket.Scheme+"://"+l.bucket.Host+"/"+l.prefix, "/")
}

// Open returns the Backend at l, without reading or creating anything there.
func (l Location) Open(ctx context.Context) (Backend, error) {
	if l.Dir != "" {
		return Retrying(directory(l.Dir)), nil
	}
	// The SDKs keep the context, to refresh their credentials with.
	ctx = context.WithoutCancel(ctx)
	open := openCloud
	if l.bucket.Scheme == "s3" {
		open = openS3
	}
	b := &bucket{prefix: strings.TrimPrefix(l.prefix+"/", "/"), open: func() (cloud, error) {
		c, err := open(ctx, &l.bucket)
		if err != nil {
			return nil, errors.New(strings.ReplaceAll(err.Error(), l.bucket.String(), l.String()))
		}
		return c, nil
	}}
	if err := b.reopen(); err != nil {
		return nil, err
	}
	return Retrying(b), nil
}
