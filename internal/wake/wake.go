// Package wake lets one goroutine tell another that there is work to look at.
package wake

// A Signal wakes the goroutine that receives from it. Notifications that arrive while that goroutine is busy count as
// one, so it must look at all its work each time it wakes.
type Signal chan struct{}

// New returns a signal that has not been notified.
func New() Signal { return make(Signal, 1) }

// Notify wakes the receiver, now or when it next waits. It never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
