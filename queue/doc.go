// Package queue holds messages until a consumer or the next node acknowledges them.
// It is a part of the daemon, not an API for other programs: its constructors take internal types.
//
// A Unit is one store with one committer. Its state changes under one lock, inside Update, and every change joins the
// open batch. The committer syncs that batch while the next one fills. Only then do its messages become visible and
// its callers hear of it, so nothing is confirmed, delivered or sent that a crash could take back.
//
// A Queue has a lane for each priority and persistence. A lane is a log of numbered records packed into segments,
// with a cursor and, for each segment that is partly done, a stored state. A message never moves while it waits:
// delays, retries and lifetimes are entries of a timer index that point at its segment, and ids and keys are entries
// of a term index. Memory holds a bounded cache of segments, and so does not grow with the backlog.
//
// A lane is read by Consumers if its queue is local, and by a Flow if it is a send queue. Browse reads without taking.
//
// Everything here is safe for concurrent use, except that a Tx is valid only inside the call that provides it.
package queue
