package consensus

import (
	"errors"
	"fmt"
	"log/slog"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
)

// storage is a raft.Storage. It has no snapshots: a member that the log cannot bring up to date joins afresh.
type storage struct {
	*raftlog.Log
	state     member.State
	committed uint64
}

func (s storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(s.state.Term), Vote: new(s.state.Vote), Commit: new(s.committed)}, s.state.Roster.ConfState(), nil
}

func (s storage) Entries(lo, hi, maxBytes uint64) ([]*pb.Entry, error) {
	entries, err := s.Log.Entries(lo, hi, maxBytes)
	if err != nil && !errors.Is(err, raft.ErrCompacted) {
		panic(raftFailure{err}) // Raft would panic too, and lose the cause
	}
	return entries, err
}

func (s storage) FirstIndex() (uint64, error) { return s.First(), nil }
func (s storage) LastIndex() (uint64, error)  { return s.Last(), nil }

func (storage) Snapshot() (*pb.Snapshot, error) { return nil, raft.ErrSnapshotTemporarilyUnavailable }

// A raftFailure is the panic by which Raft gives up. It ends the node, and not the process.
type raftFailure struct{ error }

// catch is deferred.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case raftFailure:
		*err = cause.error
	default:
		panic(cause)
	}
}

// logger is a raft.Logger.
type logger struct{ log *slog.Logger }

func (logger) Debug(...any)                     {}
func (logger) Debugf(string, ...any)            {}
func (l logger) Info(v ...any)                  { l.log.Debug("raft", "text", fmt.Sprint(v...)) }
func (l logger) Infof(format string, v ...any)  { l.Info(fmt.Sprintf(format, v...)) }
func (l logger) Warning(v ...any)               { l.Info(v...) }
func (l logger) Warningf(f string, v ...any)    { l.Infof(f, v...) }
func (l logger) Error(v ...any)                 { l.log.Warn("raft", "text", fmt.Sprint(v...)) }
func (l logger) Errorf(format string, v ...any) { l.Error(fmt.Sprintf(format, v...)) }
func (logger) Panic(v ...any)                   { panic(raftFailure{errors.New("raft: " + fmt.Sprint(v...))}) }
func (l logger) Panicf(format string, v ...any) { l.Panic(fmt.Sprintf(format, v...)) }
func (l logger) Fatal(v ...any)                 { l.Panic(v...) }
func (l logger) Fatalf(format string, v ...any) { l.Panicf(format, v...) }
