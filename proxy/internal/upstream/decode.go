package upstream

import (
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most that RFC 9659 lets a zstd content coding ask for.
const maxWindow = 8 << 20

// Decoder undoes a content coding. It reads src only from the goroutine that reads the result.
type Decoder func(src io.Reader) (io.ReadCloser, error)

// DecoderBytes returns about how much memory a message's Decoder may take once it is read from.
func DecoderBytes(h http.Header) int64 {
	switch coding(h) {
	case "", "identity":
		return 0
	case "zstd":
		return maxWindow + 1<<20
	}
	return 64 << 10
}

func coding(h http.Header) string { return strings.ToLower(strings.Join(h["Content-Encoding"], ",")) }

// DecoderFor returns the Decoder for a message's Content-Encoding, or nil if there is none.
func DecoderFor(h http.Header) Decoder {
	switch coding(h) {
	case "", "identity":
		return func(src io.Reader) (io.ReadCloser, error) { return io.NopCloser(src), nil }
	case "gzip", "x-gzip":
		return func(src io.Reader) (io.ReadCloser, error) { return gzip.NewReader(src) }
	case "deflate":
		return zlib.NewReader
	case "zstd":
		return func(src io.Reader) (io.ReadCloser, error) {
			d, err := zstd.NewReader(src, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
			if err != nil {
				return nil, err
			}
			return d.IOReadCloser(), nil
		}
	}
	return nil
}
