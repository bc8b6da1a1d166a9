//go:build !linux

package sock

import "net"

type raw struct{}

func (raw) init(*net.TCPConn) error { return nil }
