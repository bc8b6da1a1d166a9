package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// agent is one connection, with none of an http.Client's goroutines.
type agent struct {
	conn  net.Conn
	in    *bufio.Reader
	lines *bufio.Reader
	wire  protocol
	close func()
}

func (b *bench) connect(ctx context.Context, address string) (*agent, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(b.window + 10*time.Minute)) // a peer that hangs fails the run
	unlink := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &agent{conn: conn, in: bufio.NewReader(conn), lines: bufio.NewReader(nil), wire: b.wire, close: func() {
		unlink()
		_ = conn.Close()
	}}, nil
}

func (b *bench) request(address string, size int) []byte {
	body := b.wire.conversation(size)
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nAccept: application/json\r\n"+
		"Authorization: Bearer "+clientKey+"\r\nContent-Length: %[3]d\r\n%[4]s: %[3]d\r\n\r\n%[5]s", b.wire.path, address, len(body), lengthHeader, body)
}

// ask sends a request, and calls token for each token, with the time
// at which it left the upstream. It fails unless the answer arrives whole.
func (a *agent) ask(request []byte, token func(sent time.Duration)) error {
	if _, err := a.conn.Write(request); err != nil {
		return err
	}
	resp, err := http.ReadResponse(a.in, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("the answer was %s: %s", resp.Status, body)
	}

	a.lines.Reset(resp.Body)
	var got, count int64
	for ended := false; ; {
		line, err := a.lines.ReadSlice('\n')
		switch at := bytes.IndexByte(line, '@'); {
		case errors.Is(err, io.EOF) && ended && got == count:
			return nil
		case err != nil:
			return fmt.Errorf("the answer stopped after %d tokens, with an ending that counts %d: %w", got, count, err)
		case at >= 0:
			number, rest := digits(line[at+1:])
			if got++; number != got {
				return fmt.Errorf("token %d came when %d was due", number, got)
			}
			sent, _ := digits(rest[1:])
			token(time.Duration(sent))
		case string(line) == a.wire.lastLine:
			ended = true
		default:
			if _, rest, found := bytes.Cut(line, []byte(a.wire.countKey)); found {
				count, _ = digits(rest)
			}
		}
	}
}

// firstToken returns the time from a request's first byte to its one token.
func (a *agent) firstToken(request []byte) (took time.Duration, err error) {
	// An agent's requests find the machine at rest. A peer may still work on the last
	// request after its answer, and the next peer must not pay for that.
	time.Sleep(20 * time.Millisecond)
	start := time.Now()
	err = a.ask(request, func(time.Duration) { took = time.Since(start) })
	return took, err
}

// digits reads the number that b begins with.
func digits(b []byte) (n int64, rest []byte) {
	for ; len(b) > 0 && '0' <= b[0] && b[0] <= '9'; b = b[1:] {
		n = n*10 + int64(b[0]-'0')
	}
	return n, b
}
