package queue

import (
	"fmt"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/store"
)

// Probe reports whether the store of a closed unit, which failed with cause, works again.
func Probe(opts Options, cause error) error {
	if opts.Replicas != nil {
		return nil // the replica reopens its own stores, while another leads
	}
	return store.Probe(filepath.Join(opts.Dir, storeName), opts.Log, func(text string) {
		opts.Host.Event(event.Event{Kind: event.Damage, Text: fmt.Sprintf("unit %s: %s; check the disk", opts.Name, text)})
	}, cause)
}
