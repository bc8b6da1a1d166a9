package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	gcaws "gocloud.dev/aws"
)

// s3Bucket uses AWS's SDK directly. The portable driver copies each object twice, and links gRPC.
type s3Bucket struct {
	client     *s3.Client
	name       string
	encryption types.ServerSideEncryption
	kmsKey     *string
}

// openS3 takes the parameters of gocloud.dev's s3:// URLs.
func openS3(ctx context.Context, u *url.URL) (cloud, error) {
	query := u.Query()
	var errs []error
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	on := func(name string) bool {
		text := take(name)
		value, err := strconv.ParseBool(text)
		if text != "" && err != nil {
			errs = append(errs, fmt.Errorf("%s must be true or false", name))
		}
		return value
	}
	b := s3Bucket{name: u.Host}
	if kind := take("ssetype"); kind != "" {
		kinds := b.encryption.Values()
		i := slices.IndexFunc(kinds, func(k types.ServerSideEncryption) bool { return strings.EqualFold(string(k), kind) })
		if i < 0 {
			return nil, fmt.Errorf("ssetype must be one of %v", kinds)
		}
		b.encryption = kinds[i]
	}
	if id := take("kmskeyid"); id != "" {
		b.kmsKey = &id
	}
	pathStyle, forcePathStyle, accelerate, noHTTPS := on("use_path_style"), on("s3ForcePathStyle"), on("accelerate"), on("disable_https")
	config, err := gcaws.V2ConfigFromURLParams(ctx, query)
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	} else if config.Region == "" {
		return nil, errors.New("no region is set; add ?region=REGION to the URL, or set AWS_REGION")
	}
	b.client = s3.NewFromConfig(config, func(o *s3.Options) {
		o.UsePathStyle, o.UseAccelerate, o.EndpointOptions.DisableHTTPS = pathStyle || forcePathStyle, accelerate, noHTTPS
		o.Retryer, o.RetryMaxAttempts, o.Logger = aws.NopRetryer{}, 0, logging.Nop{}
		if chain := o.Credentials; chain != nil {
			// A file that was caught half written leaves a chain that never finds any.
			o.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
				found, err := chain.Retrieve(ctx)
				if err != nil {
					err = refused{err}
				}
				return found, err
			})
		}
	})
	return b, nil
}

func unquoted(etag *string) string { return strings.Trim(aws.ToString(etag), `"`) }

func (b s3Bucket) put(ctx context.Context, key string, body Body) (string, error) {
	stored, err := b.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &b.name, Key: &key, Body: fromStart(body), ContentLength: aws.Int64(body.Size()),
		IfNoneMatch: aws.String("*"), ServerSideEncryption: b.encryption, SSEKMSKeyId: b.kmsKey,
	})
	if err != nil {
		return "", err
	}
	return unquoted(stored.ETag), nil
}

func (b s3Bucket) get(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: &key, Range: aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+max(n, 1)-1))})
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	data := bytes.NewBuffer(make([]byte, 0, max(0, min(n, aws.ToInt64(object.ContentLength)))+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(object.Body, n))
	return data.Bytes(), err
}

func (b s3Bucket) list(ctx context.Context, prefix, after string) (list []Object, _ error) {
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: aws.String("/")}
	// Directory buckets, which have this suffix, cannot skip.
	if after != "" && !strings.HasSuffix(b.name, "--x-s3") {
		input.StartAfter = aws.String(prefix + after)
	}
	for pages := s3.NewListObjectsV2Paginator(b.client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, o := range page.Contents {
			list = append(list, Object{Name: aws.ToString(o.Key), Size: aws.ToInt64(o.Size), ModTime: aws.ToTime(o.LastModified), Version: unquoted(o.ETag)})
		}
		for _, folder := range page.CommonPrefixes {
			list = append(list, Object{Name: aws.ToString(folder.Prefix)})
		}
	}
	return list, nil
}

func (b s3Bucket) delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: &key})
	return err
}

func (s3Bucket) Close() error { return nil }

func (s3Bucket) diagnose(err error) (status int, cause error) {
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
