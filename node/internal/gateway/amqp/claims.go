package amqp

import "sync"

// claims is a set of names that only one holder may use at a time. Its zero value is empty.
type claims struct {
	taken sync.Map
}

// claim returns the function that frees the name, or nil if it is taken.
func (c *claims) claim(name string) (free func()) {
	if _, taken := c.taken.LoadOrStore(name, struct{}{}); taken {
		return nil
	}
	return sync.OnceFunc(func() { c.taken.Delete(name) })
}
