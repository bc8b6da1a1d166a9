package proxy

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/sigv4"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// AWSRegionOf returns the region of a URL on one of Bedrock's own hosts, or else "".
func AWSRegionOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return sigv4.OfHost(u.Host).Region
}

func (u Upstream) checkSigning(key, host string) error {
	switch hosts := sigv4.OfHost(host).Region; {
	case !u.AWSSign && u.AWSRegion != "":
		return invalid(key+"aws_region", "this has no effect unless aws_sign is true")
	case !u.AWSSign && u.AWSProfile != "":
		return invalid(key+"aws_profile", "this has no effect unless aws_sign is true")
	case !u.AWSSign:
	case u.hasKey():
		return invalid(key+"aws_sign", "the upstream has a key too; give it one or the other")
	case u.AWSRegion == "" && hosts == "":
		return invalid(key+"aws_region", "the host does not tell the region to sign for; set this or AWS_REGION, such as to us-east-1")
	case u.AWSRegion != "" && !sigv4.IsRegion(u.AWSRegion):
		return invalid(key+"aws_region", "%.40q is not a region; want one such as us-east-1", u.AWSRegion)
	case u.AWSRegion != "" && hosts != "" && u.AWSRegion != hosts:
		return invalid(key+"aws_region", "the host is in %s, and would refuse a signature for %s", hosts, u.AWSRegion)
	}
	return nil
}

func (t *target) hostScope() sigv4.Scope { return sigv4.OfHost(t.server.Host()) }

// newSigner returns nil if nothing is to be signed for the upstream.
func (t *target) newSigner(agents *AWSCredentials) *sigv4.Signer {
	stsRegion := cmp.Or(t.AWSRegion, t.hostScope().Region, "us-east-1")
	switch {
	case t.AWSSign:
		return sigv4.New(sigv4.Source{Profile: t.AWSProfile}, stsRegion)
	case agents != nil && !t.foreign && !t.hasKey():
		return sigv4.New(*agents, stsRegion)
	}
	return nil
}

// signs reports whether the upstream takes a signature in place of the credentials in these headers.
func (t *target) signs(agents http.Header) bool {
	return t.signer != nil && (t.AWSSign || sigv4.OfRequest(agents).Region != "")
}

// maySign keeps AWS credentials to what a model's client needs.
func (r *route) maySign(req *http.Request, out upstream.Request) bool {
	if !slices.ContainsFunc(r.targets, func(t *target) bool { return t.signs(req.Header) }) {
		return false
	}
	base := strings.TrimSuffix(r.targets[0].server.Path(""), "/")
	return !disguised(req) && sigv4.IsModelCall(out, strings.TrimPrefix(out.Path, base))
}

// sign gives a request that is ready in all else its signature, if it is to have one.
func (a *attempt) sign(out *upstream.Request, t *target) *failure {
	agents := a.in.original.Header
	if !a.in.signable || !t.signs(agents) {
		return nil
	}
	host, asked := t.hostScope(), sigv4.OfRequest(agents)
	scope := sigv4.Scope{Region: cmp.Or(t.AWSRegion, host.Region, asked.Region), Service: cmp.Or(host.Service, asked.Service, sigv4.Bedrock)}
	var err error
	a.clock.idle(func() {
		if !t.AWSSign {
			err = t.signer.Check(a.exchange, a.in.signature)
		}
		if err == nil {
			out.Header, err = t.signer.Sign(a.exchange, *out, t.server.URL(*out), scope)
		}
	})
	switch {
	case a.exchange.Err() != nil:
		return a.broke(a.exchange.Err())
	case errors.Is(err, sigv4.ErrOtherIdentity):
		return final(http.StatusForbidden, recovery.CauseConfig, "the request is signed with AWS credentials that the sidecar does not have, so it cannot be signed again as the same identity; "+
			"put them in the environment of 'sidecar run', or give the program Bedrock's own endpoint, or lend it the sidecar's with --upstream and --upstream-aws-sign")
	case err != nil:
		return final(http.StatusInternalServerError, recovery.CauseConfig,
			"the sidecar has no AWS credentials to sign with; give it some by AWS_PROFILE, AWS_ACCESS_KEY_ID or a role: %v", err)
	}
	a.key = out.Header.Get("X-Amz-Security-Token") // Bedrock's refusal of a signature quotes it
	return nil
}

// explainSignature adds to the record of a refusal what the sidecar had to do with the credentials.
func (a *attempt) explainSignature(t *target, f *failure) {
	if f == nil || f.Cause != recovery.CauseKeyRefused {
		return
	}
	switch agents := a.in.original.Header; {
	case t.hasKey() && a.in.record.Key == KeyWithheld:
		f.Message += "; the route's key is for model calls, and this path is not known as one: put a gateway's own path in the route's url, or set key_scope: any"
	case t.hasKey():
	case t.signs(agents) && !a.in.signable:
		f.Message += "; the sidecar signs only model calls, and this is none"
	case t.signs(agents):
		f.Message += "; it was signed with the sidecar's own AWS credentials"
	case sigv4.OfRequest(agents).Region != "":
		f.Message += "; the agent's AWS signature does not survive a proxy, so give this upstream aws_sign: true"
	}
}
