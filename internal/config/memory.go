package config

// HeapLimit returns the garbage collector's target in a container with this many
// bytes. The rest is for the binary's own pages, and for a large buffer that is
// made while the collector is still at work.
func HeapLimit(limit uint64) int64 { return int64(limit / 4 * 3) }

// FitMemory lowers the size limits that the user has not set, so that buffered
// requests take at most 40% of a container with this many bytes.
func (c *Config) FitMemory(limit uint64) {
	if c.IsSet("max_buffered_bytes") {
		return
	}
	p := &c.Proxy
	room := int64(min(limit/5*2, uint64(p.MaxBufferedBytes)))
	p.MaxBufferedBytes = room
	for key, size := range map[string]*int64{
		"max_request_bytes": &p.MaxRequestBytes, "max_event_bytes": &p.MaxEventBytes, "max_hold_bytes": &p.MaxHoldBytes,
	} {
		if c.IsSet(key) {
			p.MaxBufferedBytes = max(p.MaxBufferedBytes, *size)
		} else {
			*size = min(*size, room)
		}
	}
}
