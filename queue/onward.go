package queue

import "slices"

// A FanOutSink is a Sink whose messages go on from the chosen queue into send queues.
type FanOutSink interface {
	// Onward returns the send queues that will probably get m. It runs with the unit locked.
	Onward(tx *ReadTx, m *Incoming) []Name
}

// Onward returns the send queues in which a reserved message will probably wait, so that its body can set out early.
// It leaves out those that are paused.
func (in *Intake) Onward(m *Incoming) (queues []Name) {
	if m.reserved == nil {
		return nil
	}
	in.unit.ViewIfOpen(func(tx *ReadTx) {
		if sink, ok := in.sink.(FanOutSink); ok {
			queues = sink.Onward(tx, m)
		} else if name := m.reserved.queue.Name(); name.Kind == Send {
			queues = []Name{name}
		}
		queues = slices.DeleteFunc(queues, func(name Name) bool { return tx.Queue(name).paused })
	})
	return queues
}
