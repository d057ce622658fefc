package remote

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	maxJobs = 32 // running, or with an answer that is yet to be fetched
	// jobLife is how long an answer is sure to be kept after it was last asked for.
	jobLife = time.Minute
)

// jobs runs operations and holds their answers. An operation outlives the call that brought it, since it may take
// longer than a call can, and its answer may take several.
type jobs struct {
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex // guards byRequest and each job's keepUntil, and orders start and close
	byRequest map[string]*job
}

type job struct {
	done      chan struct{}
	answer    []byte // these two are set before done is closed
	err       error
	keepUntil time.Time
}

func newJobs() *jobs {
	ctx, stop := context.WithCancel(context.Background())
	return &jobs{ctx: ctx, stop: stop, byRequest: map[string]*job{}}
}

// start runs work in the background, and reports false if there is no room for it.
func (js *jobs) start(request string, work func(context.Context) ([]byte, error)) bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	maps.DeleteFunc(js.byRequest, func(_ string, j *job) bool { return j.isDone() && !time.Now().Before(j.keepUntil) })
	if len(js.byRequest) >= maxJobs || js.ctx.Err() != nil {
		return false
	}
	j := &job{done: make(chan struct{}), keepUntil: time.Now().Add(jobLife)}
	js.byRequest[request] = j
	js.running.Go(func() {
		defer close(j.done)
		j.answer, j.err = work(js.ctx)
	})
	return true
}

func (j *job) isDone() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// page waits a while for a job to end, and returns a page of its answer.
func (js *jobs) page(ctx context.Context, at position) (call.Raw, error) {
	j := js.keep(at.Request, jobLife)
	if j == nil {
		return nil, fault.New(fault.NotFound, "the node has no answer to that request")
	}
	select {
	case <-j.done:
	case <-time.After(pageWait):
		return encodePage(nil, 0), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch {
	case j.err != nil:
		return nil, j.err
	case at.Offset < 0 || at.Offset >= len(j.answer):
		return nil, fault.New(fault.Invalid, "the answer has no page at %d", at.Offset)
	case at.Offset+pageBytes >= len(j.answer):
		js.keep(at.Request, 0) // it stays until the next job starts, in case this last page is lost
	}
	return encodePage(j.answer, at.Offset), nil
}

// keep sets how much longer a job is kept, and returns it, or nil if there is none.
func (js *jobs) keep(request string, d time.Duration) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.byRequest[request]
	if j != nil {
		j.keepUntil = time.Now().Add(d)
	}
	return j
}

func (js *jobs) close() {
	js.mu.Lock()
	js.stop()
	js.mu.Unlock()
	js.running.Wait()
}
