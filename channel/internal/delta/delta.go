// Package delta describes a file, the target, as its difference from an earlier version, the base.
//
// A delta is a format byte, and then one zstd stream of sections. A section is the length of its instructions, the
// instructions, and their literal bytes. An instruction is three varints: how many literal bytes come next, how many
// bytes to copy from the base after them, and where. That place is signed, and counts from where the base would stand
// if it had kept step with the target since the last copy.
//
// Both directions take bounded memory, whatever the size of the files. The same two files always give the same delta.
// Nothing here checks that the result is the intended file: the caller compares its hash.
package delta

import (
	"errors"
	"io"
)

// A File is a base or a target; *io.SectionReader and *bytes.Reader are.
type File interface {
	io.ReaderAt
	Size() int64
}

var (
	// ErrNoGain means that the files have too little in common for a delta to pay.
	ErrNoGain = errors.New("the files have too little in common")
	// ErrMalformed means that a delta is damaged, or does not fit the base and the size that it is applied with.
	ErrMalformed = errors.New("the delta is malformed")
)

const (
	format = 1

	// sectionBytes is the most of the target that one section describes.
	sectionBytes = 2 << 20
	// minCopyBytes bounds the number of instructions, and so the work that a delta can cause.
	minCopyBytes        = 8
	maxInstructionBytes = 2 * sectionBytes
	zstdWindowBytes     = 2 << 20
)
