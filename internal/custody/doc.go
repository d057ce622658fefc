// Package custody is the protocol by which an origin keeps a copy of each message until its destination has it.
// docs/guides/custody.md describes what users see.
//
// The origin numbers its messages in a stream, for one destination queue and priority. Numbers rise, and may have gaps.
// The destination keeps a Ledger of the numbers that it has, and drops repeats. The origin sends a Probe down the same
// lane, behind its messages, and the destination's Answer says what has arrived. So whatever went before a probe and
// is not in its answer was lost on the way, and only that is sent again. No timer ever resends data: a relay may
// rightly hold it for days.
//
// Stream and Ledger are state machines. They start no goroutine and touch neither the network, the disk nor a clock,
// so a test can run them under any schedule. The origin's duties are, for each stream:
//
//  1. Keep the copies in the order of their numbers. No number may be handed over after a higher one.
//  2. Pass each answer to Hear, and then, unless that refuses it, review the copies.
//  3. To review, pass the copies to Judge, from Floor on, until it says Stop or none is left. Then call Reviewed.
//  4. When ProbeIn says so, send NextProbe behind all that was sent or sent again. Once no copy is left, send LastProbe.
//  5. Store the Record with whatever was done to the copies.
package custody
