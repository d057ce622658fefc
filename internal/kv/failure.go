package kv

import (
	"fmt"
	"runtime/debug"
	"sync"
)

// A failure is the first error after which an engine cannot be trusted.
type failure struct {
	once   sync.Once
	err    error // set before failed is closed
	failed chan struct{}
}

// Fail takes the engine out of service for good, unless err is nil.
func (f *failure) Fail(err error) {
	if err != nil {
		f.once.Do(func() {
			f.err = err
			close(f.failed)
		})
	}
}

// failWith is Fail that returns err.
func (f *failure) failWith(err error) error {
	f.Fail(err)
	return err
}

// Err returns why the engine is out of service, or nil.
func (f *failure) Err() error {
	select {
	case <-f.failed:
		return f.err
	default:
		return nil
	}
}

// catch is deferred. It turns a panic of Badger over damaged data, or a fault in a mapped file, into an error.
func catch(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		if _, mapped := cause.(interface{ Addr() uintptr }); mapped { // the runtime's text would blame a nil pointer
			cause = "a mapped file gave a fault, so it was cut short, or the disk is full or failing"
		}
		*err = fmt.Errorf("the store's files cannot be read: %.200v", cause)
	}
}
