package proxy

import "agent-sidecar/proxy/internal/upstream"

// WithDialer puts the proxy on a network of the test's own, where time can be faked.
func (o Options) WithDialer(dial upstream.Dialer) Options {
	o.dial = dial
	return o
}
