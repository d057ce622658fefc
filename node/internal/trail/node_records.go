package trail

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/version"
	"github.com/postroad-mq/postroad/queue"
)

// This file has the records, and the events, of what happens to the node as a whole.

// Started records a start, and returns its event. fresh is for the first start on a data folder.
func (k *Keeper) Started(fresh, restored bool) event.Event {
	text := "release " + version.String() + " started"
	k.commit(audit.Start, func(tx *queue.Tx) {
		switch running, known := queue.RunningTable.Get(tx.AuditNotes(), ""); {
		case restored:
			text += " on a data folder that was restored from a backup"
		case running:
			text += " after a stop that was not clean"
		case known:
			text += " after a clean stop"
		case fresh:
			text += " on a new data folder"
		}
		queue.RunningTable.Set(tx.AuditNotes(), "", true)
		tx.Audit(audit.Record{Event: audit.Start, Detail: text})
	})
	return event.Event{Kind: event.Started, Text: text}
}

// Stopped records a clean stop.
func (k *Keeper) Stopped() {
	k.commit(audit.Stop, func(tx *queue.Tx) {
		queue.RunningTable.Set(tx.AuditNotes(), "", false)
		tx.Audit(audit.Record{Event: audit.Stop})
	})
}

// RevisionRecord returns the record of an event that tells what became of the node's network file, if e is one.
// What a neighbour offered in vain never was the node's.
func RevisionRecord(e event.Event) (r audit.Record, ok bool) {
	kinds := []event.Kind{event.Reloaded, event.RevisionApplied, event.RevisionRefused, event.RevisionRolledBack}
	return audit.Record{Event: audit.Revision, Detail: e.Text}, e.Peer == "" && slices.Contains(kinds, e.Kind)
}

// OperationRecord returns the record of an operation.
func OperationRecord(op admin.Record) audit.Record {
	r := audit.Record{Event: audit.Operation, User: op.User, Address: op.Address, Operation: op.Operation, Outcome: "done"}
	if op.Operation != admin.PushConfig.Name { // a pushed file has password hashes, which are not for an auditor
		r.Detail = string(op.Args)
	}
	if op.Err != nil {
		r.Outcome = op.Err.Error()
	}
	if op.At != "" {
		r.Detail = "at " + op.At + ": " + r.Detail
	}
	if op.Node != "" {
		r.Address += " through " + op.Node
	}
	return r
}

// OperationEvent returns the event of an operation that this node has done, if it has one. A purge makes its own.
func OperationEvent(op admin.Record) (e event.Event, ok bool) {
	if op.Err != nil || op.At != "" {
		return e, false
	}
	if op.Operation == admin.Backup {
		return event.Event{Kind: event.Backup, User: op.User, Text: op.Name() + " made a backup"}, true
	}
	var args struct{ Queue, Peer, To string }
	var count admin.Count // it stays 0 if the result has none
	if json.Unmarshal(op.Args, &args) != nil || json.Unmarshal(op.Result, &count) != nil {
		return e, false
	}
	var did string
	switch op.Operation {
	case admin.PauseQueue.Name:
		e.Kind, did = event.Paused, "paused "+args.Queue
	case admin.ResumeQueue.Name:
		e.Kind, did = event.Resumed, "resumed "+cmp.Or(args.Queue, "every queue")
	case admin.PauseChannel.Name:
		e.Kind, did = event.Paused, "paused the channel to "+args.Peer
	case admin.ResumeChannel.Name:
		e.Kind, did = event.Resumed, "resumed the channel to "+args.Peer
	case admin.MoveQueue.Name:
		if count.Messages == 0 {
			return e, false
		}
		e.Kind, did = event.Moved, fmt.Sprintf("moved %d from %s to %s", count.Messages, args.Queue, args.To)
	case admin.ReleaseChannel.Name:
		e.Kind, did = event.Released, fmt.Sprintf("released %d that were bound to %s", count.Messages, args.Peer)
	}
	e.User, e.Queue, e.Peer, e.Text = op.User, args.Queue, args.Peer, op.Name()+" "+did
	return e, did != ""
}
