package versions

import (
	"regexp"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// A Series is the successive versions of one file: they have the same origin, destination and topic, and their names
// differ at most in dates and version numbers.
type Series struct {
	// Family is the same for all series whose names differ only in their digits. Such a relative is the next best base.
	Family uint64
	Name   uint64
}

var (
	digits = regexp.MustCompile(`\d+`)
	// A date, with the year first or last and perhaps a time; or a version, such as v7 or 2.0.1.
	dateOrVersion = regexp.MustCompile(`(?:(?:19|20)\d\d[-_./]?[01]\d[-_./]?[0-3]\d|[0-3]\d[-_.][0-3]\d[-_.](?:19|20)\d\d)` +
		`(?:[T_ -]?[0-2]\d[-_.:]?[0-5]\d(?:[-_.:]?[0-5]\d)?)?|[vV]\d+(?:\.\d+)*|\d+(?:\.\d+)+`)
)

// SeriesOf returns the series of a message that is on its way to an address.
func SeriesOf(to string, h *message.Header) Series {
	name := h.Name
	if h.Kind == message.File {
		name = h.Path
	}
	hash := func(varying *regexp.Regexp) uint64 {
		var key []byte
		for _, part := range []string{h.Origin, to, h.Topic, varying.ReplaceAllString(name, "#")} {
			key = binenc.AppendBytes(key, part)
		}
		return xxhash.Sum64(key)
	}
	return Series{Family: hash(digits), Name: hash(dateOrVersion)}
}
