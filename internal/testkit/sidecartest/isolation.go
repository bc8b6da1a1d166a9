package sidecartest

import (
	"fmt"
	"net"
	"testing"
)

// CheckIsolation makes sure that an agent, which in a test runs commands unasked, can reach nothing real.
func CheckIsolation() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("these tests need a network with only loopback, and %s is up", i.Name)
		}
	}
	return nil
}

// FreeAddress returns one on loopback, for a server that has to be told its port.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}
