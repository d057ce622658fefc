package admin

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

// Operations with which the managing node operates others.
var (
	// RunAt runs another operation at a node, and has its result.
	RunAt = Op[Remote, json.RawMessage]{Name: "at", Changes: true}
	// Reach succeeds if RunAt could get through to a node now.
	Reach = Op[Target, None]{Name: "node.reach"}
	// ListNodes returns the names that match a pattern, sorted. It fails if there are none.
	ListNodes = Op[NodePattern, []string]{Name: "node.ls"}
)

// Remote is an operation for another node.
type Remote struct {
	Node      string          `json:"node"`
	Operation string          `json:"operation"`
	Args      json.RawMessage `json:"args,omitempty"`
}

// NodePattern is a node's name, a name with *, role:NAME, or several of those with commas.
type NodePattern struct {
	Pattern string `json:"pattern"`
}

// IsPattern reports whether text may stand for several nodes.
func IsPattern(text string) bool {
	return strings.ContainsAny(text, "*,") || strings.HasPrefix(text, "role:")
}

// At returns a caller whose operations run at node, through the managing node that call leads to.
func (call Caller) At(node string) Caller {
	return func(ctx context.Context, name string, args []byte) ([]byte, error) {
		return RunAt.Call(ctx, call, Remote{Node: node, Operation: name, Args: args})
	}
}

const (
	// MaxParallel is how many nodes EachNode works on at once.
	MaxParallel = 16
	// A node that cannot be reached is tried again after minRetry, or later if that keeps the tries to 500 a second.
	minRetry     = 200 * time.Millisecond
	retryPerNode = 2 * time.Millisecond
)

// EachNode calls visit once for each node, for MaxParallel at a time. If wait is positive, a node has its turn as soon
// as it can be reached, or once wait has passed; meanwhile it holds up no other. call must be safe for concurrent use.
// If ctx ends, the remaining nodes are not visited.
func EachNode(ctx context.Context, call Caller, nodes []string, wait time.Duration, visit func(node string)) {
	var (
		deadline  = time.Now().Add(wait)
		turns     = make(chan struct{}, MaxParallel)
		remaining atomic.Int64
		running   sync.WaitGroup
	)
	remaining.Store(int64(len(nodes)))
	try := func(node string) (finished bool) {
		turns <- struct{}{}
		defer func() { <-turns }()
		if time.Now().Before(deadline) && ctx.Err() == nil {
			if _, err := Reach.Call(ctx, call, Target{Node: node}); errors.Is(err, fault.Unreachable) {
				return false
			}
		}
		if ctx.Err() == nil {
			visit(node)
		}
		return true
	}
	for _, node := range nodes {
		running.Go(func() {
			defer remaining.Add(-1)
			for !try(node) {
				wake.Sleep(ctx, min(max(minRetry, time.Duration(remaining.Load())*retryPerNode), time.Until(deadline)))
			}
		})
	}
	running.Wait()
}

var quotedCommand = regexp.MustCompile("`postroad ([a-z]+)[^`]*`")

// localCommands work on the files of the machine at which they are typed, and so have no --at.
var localCommands = []string{"backup", "cert", "config", "doctor", "init", "rename", "restore", "run", "service", "up", "user"}

// RemedyAt returns a node's remedy with commands that act on that node, wherever they are typed.
func RemedyAt(remedy, node string) string {
	return quotedCommand.ReplaceAllStringFunc(remedy, func(command string) string {
		if slices.Contains(localCommands, quotedCommand.FindStringSubmatch(command)[1]) || strings.Contains(command, " --at ") {
			return command
		}
		return strings.TrimSuffix(command, "`") + " --at " + node + "`"
	})
}
