//go:build !cloud

package store

import (
	"context"
	"errors"
	"net/url"
)

const cloudBuilt = false

func openCloud(context.Context, *url.URL) (cloud, error) { return nil, errors.ErrUnsupported }
