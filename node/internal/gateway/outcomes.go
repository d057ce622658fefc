package gateway

// maxExpected is the number of requests that one connection may have under way. Past it, reading waits.
const maxExpected = 1024

// An expectation is a request whose outcome is still to be handled.
type expectation struct {
	outcome chan error
	then    func(error) error
}

// Expect returns a done function for a call on the session. Its outcome is passed to then, after those of all earlier
// requests, on a goroutine that may block. An error from then ends the connection.
func (c *Conn) Expect(then func(outcome error) error) (done func(error)) {
	outcome := make(chan error, 1)
	select {
	case c.expected <- expectation{outcome, then}:
	case <-c.Ctx.Done():
	}
	return func(err error) { outcome <- err }
}

// Wait returns when every expected outcome has been dealt with, or the connection has ended.
func (c *Conn) Wait() {
	reached := make(chan struct{})
	c.Expect(func(error) error { close(reached); return nil })(nil)
	select {
	case <-reached:
	case <-c.Ctx.Done():
	}
}

func (c *Conn) handleOutcomes() error {
	for {
		select {
		case e := <-c.expected:
			select {
			case outcome := <-e.outcome:
				if err := e.then(outcome); err != nil {
					return err
				}
			case <-c.Ctx.Done():
				return nil
			}
		case <-c.Ctx.Done():
			return nil
		}
	}
}
