package data

import "sync"

// holds keeps the bodies of entries that are not applied yet, and so have no key to claim them.
type holds struct {
	mu    sync.Mutex
	until map[Body]uint64 // the last entry that names each
}

func (h *holds) add(b Body, index uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.until[b] = max(h.until[b], index)
}

func (h *holds) has(b Body) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.until[b] != 0
}

// release ends the holds of the entries up to applied, and returns their bodies.
func (h *holds) release(applied uint64) (bodies []Body) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for b, index := range h.until {
		if index <= applied {
			delete(h.until, b)
			bodies = append(bodies, b)
		}
	}
	return bodies
}
