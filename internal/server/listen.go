package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	headerTimeout = 30 * time.Second
	// Clients drop idle connections well before this, so the sidecar never closes one under a new request.
	idleTimeout = 30 * time.Minute
)

// A port is one listening address and its HTTP server.
type port struct {
	listener net.Listener
	server   *http.Server
}

func listen(address, flag string) (*port, error) {
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --%s", err, flag)
	}
	return &port{listener: l}, nil
}

// serve gives each request the timeout, if not 0, to be read and to be answered.
func (p *port) serve(handler http.Handler, timeout time.Duration, log *slog.Logger, failed func()) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	p.server = &http.Server{
		Handler: handler, Protocols: &protocols,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: timeout, WriteTimeout: timeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := p.server.Serve(p.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("sidecar cannot accept connections", "error", err)
			failed()
		}
	}()
}

// shutDown gives requests a part of the time until the stop's end, most of which is for telemetry.
func (p *port) shutDown(end time.Time) {
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Until(end), maxFlush)/4)
	defer cancel()
	if p.server.Shutdown(ctx) != nil {
		_ = p.server.Close() // its listener is closed already
	}
}
