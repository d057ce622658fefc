package message

import (
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
)

// CheckPath refuses a file name that is empty, too long, or would leave the folder that it is written to.
func CheckPath(path string) error {
	if len(path) > MaxPathBytes {
		return fault.New(fault.Invalid, "the file name has %d bytes and the limit is %d", len(path), MaxPathBytes).
			WithRemedy("shorten it")
	}
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part == "." || part == ".." || strings.ContainsRune(part, 0) {
			return fault.New(fault.Invalid, "the file name %q is not a plain relative path", path).
				WithRemedy(`use one without a leading "/", "." or ".." parts`)
		}
	}
	return nil
}
