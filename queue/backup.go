package queue

import (
	"context"
	"errors"
	"io"

	"github.com/postroad-mq/postroad/internal/datadir"
)

// Backup streams an archive of a running node to w. Each unit is copied as it was at one moment.
func Backup(ctx context.Context, w io.Writer, dir *datadir.Dir, units []*Unit) error {
	return errors.ErrUnsupported
}

// Restore fills an empty data folder from an archive of the same node.
func Restore(r io.Reader, dir, node string) error {
	return errors.ErrUnsupported
}
