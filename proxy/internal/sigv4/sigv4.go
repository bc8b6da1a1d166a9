// Package sigv4 signs requests to Amazon Bedrock with the AWS credentials of this process.
package sigv4

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go/logging"

	"agent-sidecar/proxy/internal/upstream"
)

const (
	// rereadAfter is how long credentials with no expiry are kept, since their file may be replaced.
	rereadAfter = 5 * time.Second
	// renewBefore keeps credentials from expiring on their way to a server whose clock is ahead.
	renewBefore = time.Minute
	// findWithin bounds the search for credentials, which may ask STS or run a program.
	findWithin = 30 * time.Second
)

// Signer signs with the credentials of one Source. It looks for them at its first use.
type Signer struct {
	credentials *aws.CredentialsCache
	standIn     Keys

	mu sync.Mutex
	// used has the source's latest keys, since a client may go on with those before a renewal.
	used []Keys
}

// Keys are what signs.
type Keys struct{ AccessKeyID, SecretAccessKey, SessionToken string }

// Source says where credentials come from. The zero value is AWS's default chain.
type Source struct {
	Profile string
	Keys
	// StandIn, if set, are keys that AWS does not know, and that a client was given in place of the source's.
	StandIn Keys
}

// New returns a Signer. The region is for STS, if the chain needs that and names none.
func New(from Source, region string) *Signer {
	find := func(ctx context.Context) (aws.Credentials, error) {
		if from.AccessKeyID != "" {
			return aws.Credentials{AccessKeyID: from.AccessKeyID, SecretAccessKey: from.SecretAccessKey, SessionToken: from.SessionToken}, nil
		}
		ctx, cancel := context.WithTimeout(ctx, findWithin)
		defer cancel()
		chain, err := config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(from.Profile), config.WithDefaultRegion(region), config.WithLogger(logging.Nop{}))
		if err != nil {
			return aws.Credentials{}, err
		}
		found, err := chain.Credentials.Retrieve(ctx)
		if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
			return found, errors.New("the profile's credential_process failed") // the error may quote its output
		}
		found.Expires = found.Expires.Add(-renewBefore)
		if !found.CanExpire {
			found.CanExpire, found.Expires = true, time.Now().Add(rereadAfter)
		}
		return found, err
	}
	return &Signer{standIn: from.StandIn, credentials: aws.NewCredentialsCache(aws.CredentialsProviderFunc(find))}
}

// ErrOtherIdentity means that a request was not signed with the Signer's credentials.
var ErrOtherIdentity = errors.New("signed with other credentials")

// Check returns nil if whoever made a signature has the Signer's credentials, and so gains no right by them.
func (s *Signer) Check(ctx context.Context, signature *Signature) error {
	if signature.madeWith(s.standIn) {
		return nil
	}
	for range 2 {
		found, err := s.credentials.Retrieve(ctx)
		if err != nil {
			return cmp.Or(errors.Unwrap(err), err)
		}
		if slices.ContainsFunc(s.remember(Keys{found.AccessKeyID, found.SecretAccessKey, found.SessionToken}), signature.madeWith) {
			return nil
		}
		s.credentials.Invalidate() // The client may have renewed them first.
	}
	return ErrOtherIdentity
}

// remember returns the keys in use, which now include k.
func (s *Signer) remember(k Keys) []Keys {
	const most = 4
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.used, k) {
		s.used = append([]Keys{k}, s.used[:min(len(s.used), most-1)]...)
	}
	return s.used
}

// Sign returns the headers with which the request is to be sent to the address. They have none of its own credentials.
func (s *Signer) Sign(ctx context.Context, req upstream.Request, address *url.URL, scope Scope) (http.Header, error) {
	credentials, err := s.credentials.Retrieve(ctx)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // the cache adds only words about itself
	}
	req.Header = req.Header.Clone()
	req.DropKey()
	header := req.Header

	// With no scheme the signer leaves a default port in the host, as the request will have it.
	signed := &http.Request{Method: req.Method, Header: http.Header{}, URL: &url.URL{Host: address.Host, Path: address.Path, RawPath: address.RawPath, RawQuery: address.RawQuery}}
	for name, values := range header {
		// A proxy on the way may change the others.
		if name == "Content-Type" || strings.HasPrefix(name, "X-Amz") {
			signed.Header[name] = values
		}
	}
	// One that was kept would go on with its first secret for a key, even if that was mistyped.
	if err := v4.NewSigner().SignHTTP(ctx, credentials, signed, digest(req.Body.Reader()), scope.Service, scope.Region, time.Now()); err != nil {
		return nil, err
	}
	maps.Copy(header, signed.Header)
	return header, nil
}
