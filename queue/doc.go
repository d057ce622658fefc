// Package queue holds messages until a consumer or the next node acknowledges them.
// It is a part of the daemon, not an API for other programs: its constructors take internal types.
//
// A Unit is one store. It is read inside View and changed inside Update, and every change joins the open batch. The
// unit's own goroutine syncs that batch while the next one fills. Only then do its messages become visible and its
// callers hear of it, so nothing is confirmed, delivered or sent that a crash could take back.
//
// A Queue has a lane for each priority and persistence. A lane is a log of numbered records packed into segments,
// with a stored state for each segment that is partly done. A message never moves while it waits: delays, retries and
// lifetimes are entries of a timer index that point at its segment, and ids and keys are entries of a term index.
// Memory holds a bounded cache of segments, and so does not grow with the backlog.
//
// # A message's way
//
//  1. Tx.Admit asks the quota for room (admit.go).
//  2. Tx.Append adds the record to the last segment of its lane (lane.go).
//  3. Unit.commit seals the batch, has the committer sync it, and publishes it (loop.go).
//  4. Queue.dispatch leases the record to a Consumer (dispatch.go). In a send queue, a Flow reads it instead
//     (flow.go), and the next node's Intake begins again at step 1 (intake.go).
//  5. Consumer.Settle or Flow.Ack ends in lane.finish, which removes the record (settle.go, lane.go).
//
// # Read errors
//
// Only store.ErrDamaged drops anything. The read that meets it passes over the value, and the unit's goroutine reports
// and removes it (damage.go). Any other read error takes the unit out of service before the open batch is committed,
// so nothing that was concluded from it is kept. The unit must then be closed and opened again.
//
// # Locks
//
// Unit.mu guards a unit and all its queues, lanes, consumers and flows. It is free during a sync. Locks are taken in
// this order: a caller's own, then Unit.mu, then those of the Host, the store and the spool. No goroutine holds the
// locks of two units.
//
// Everything here is safe for concurrent use, except that a Tx or ReadTx is valid only inside the call that provides it.
package queue
