package store

import (
	"context"
	"errors"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob/s3blob"
)

func openS3(ctx context.Context, u *url.URL) (*bucket, error) {
	// The URL opener has no switch for retries, so it only serves to read the URL.
	var opener s3blob.URLOpener
	configured, err := opener.OpenBucketURL(ctx, u)
	if err != nil {
		return nil, err
	}
	defer func() { _ = configured.Close() }()
	var client *s3.Client
	if !configured.As(&client) {
		return nil, errors.New("the S3 driver has no client")
	}
	options := client.Options()
	if options.Region == "" {
		return nil, errors.New("no region is set; add ?region=REGION to the URL, or set AWS_REGION")
	}
	options.Retryer, options.RetryMaxAttempts = aws.NopRetryer{}, 0
	options.Logger = logging.Nop{}
	blobs, err := s3blob.OpenBucket(ctx, s3.New(options), u.Host, &opener.Options)
	return &bucket{blobs: blobs, status: s3Status}, err
}

func s3Status(err error) int {
	// A failure to get credentials has a status too, which says nothing of the object.
	var response s3.ResponseError
	var transport *smithyhttp.ResponseError
	if errors.As(err, &response) && errors.As(response, &transport) && transport.Response != nil && transport.Response.Response != nil {
		return transport.HTTPStatusCode()
	}
	return 0
}
