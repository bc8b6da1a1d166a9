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

// Decoder undoes a content coding.
type Decoder struct {
	// Open reads src only from the goroutine that reads the result, which needs no closing.
	Open func(src io.Reader) (io.Reader, error)
	// Bytes is about how much memory that may take.
	Bytes int64
	// Unknown means that the coding cannot be undone, and that Open leaves it.
	Unknown bool
}

// DecoderFor returns the Decoder for a message's Content-Encoding.
func DecoderFor(h http.Header) Decoder {
	coding := strings.ToLower(strings.Join(h["Content-Encoding"], ","))
	switch coding {
	case "gzip", "x-gzip":
		return Decoder{Bytes: 64 << 10, Open: func(src io.Reader) (io.Reader, error) { return gzip.NewReader(src) }}
	case "deflate":
		return Decoder{Bytes: 64 << 10, Open: func(src io.Reader) (io.Reader, error) { return zlib.NewReader(src) }}
	case "zstd":
		return Decoder{Bytes: maxWindow + 1<<20, Open: func(src io.Reader) (io.Reader, error) {
			return zstd.NewReader(src, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
		}}
	}
	return Decoder{Unknown: coding != "" && coding != "identity", Open: func(src io.Reader) (io.Reader, error) { return src, nil }}
}
