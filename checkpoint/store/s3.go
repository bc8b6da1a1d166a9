package store

import (
	"context"
	"errors"
	"net/url"
	"strings"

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
	if chain := options.Credentials; chain != nil {
		// A file that was caught half written leaves a chain that never finds any.
		options.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			found, err := chain.Retrieve(ctx)
			if err != nil {
				err = refused{err}
			}
			return found, err
		})
	}
	client = s3.New(options)
	blobs, err := s3blob.OpenBucket(ctx, client, u.Host, &opener.Options)

	// The portable writer copies each object into memory twice; this one streams it.
	put := func(ctx context.Context, key string, body Body) (string, error) {
		input := &s3.PutObjectInput{
			Bucket: &u.Host, Key: &key, Body: fromStart(body), ContentLength: aws.Int64(body.Size()),
			IfNoneMatch: aws.String("*"), ServerSideEncryption: opener.Options.EncryptionType,
		}
		if id := opener.Options.KMSEncryptionID; id != "" {
			input.SSEKMSKeyId = &id
		}
		stored, err := client.PutObject(ctx, input)
		if err != nil {
			return "", err
		}
		return strings.Trim(aws.ToString(stored.ETag), `"`), nil
	}
	listAfter := func(as func(any) bool, key string) {
		// Directory buckets, which have this suffix, cannot.
		var input *s3.ListObjectsV2Input
		if as(&input) && !strings.HasSuffix(u.Host, "--x-s3") {
			input.StartAfter = &key
		}
	}
	return &bucket{blobs: blobs, put: put, listAfter: listAfter, diagnose: diagnoseS3}, err
}

func diagnoseS3(err error) (status int, cause error) {
	// A failure to get credentials has a status too, which says nothing of the object.
	var response s3.ResponseError
	var transport *smithyhttp.ResponseError
	if !errors.As(err, &response) || !errors.As(response, &transport) {
		return 0, err
	}
	if transport.Response != nil && transport.Response.Response != nil {
		status = transport.HTTPStatusCode()
	}
	return status, withoutURL(transport.Err)
}
