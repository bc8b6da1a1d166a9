package sock_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"agent-sidecar/internal/sock"
)

func pair() (near, far net.Conn, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if far, err = (sock.Listener{Listener: listener}).Accept(); err != nil {
		return nil, nil, nil, err
	}
	return sock.Wrap(near), far, func() { _, _ = near.Close(), far.Close() }, nil
}

func TestBehavesAsAConn(t *testing.T) { nettest.TestConn(t, pair) }

func TestMoreThanTheSocketHoldsArrivesWhole(t *testing.T) {
	near, far, stop, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = near.Write(sent[:10<<20])
		_, _ = near.(io.ReaderFrom).ReadFrom(io.LimitReader(bytes.NewReader(sent[10<<20:]), 6<<20))
		_ = near.Close()
	}()
	if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestAResetIsTheUsualError(t *testing.T) {
	near, far, stop, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	_ = far.(interface{ SetLinger(int) error }).SetLinger(0)
	_ = far.Close()
	_ = near.SetReadDeadline(time.Now().Add(time.Minute))
	_, err = near.Read(make([]byte, 1))
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}
