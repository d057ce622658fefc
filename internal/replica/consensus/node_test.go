package consensus

import (
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/internal/replica/raftlog"
	"github.com/postroad-mq/postroad/internal/store"
)

// A trio is three members with real files, joined in memory. Their ids are 1 to 3.
type trio struct {
	nodes  [4]*Node
	cutOff atomic.Uint64

	mu      sync.Mutex
	applied [4]string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTrio(t *testing.T) *trio {
	g, messages := &trio{}, make(chan *pb.Message, 1024)
	roster := member.Roster{Index: 1, Term: 1, Members: []member.Member{{ID: 1, Voter: true}, {ID: 2, Voter: true}, {ID: 3, Voter: true}}}
	for _, m := range roster.Members {
		dir := t.TempDir()
		file, err := member.Create(filepath.Join(dir, "member"), member.State{ID: m.ID, Roster: roster, Term: 1})
		must(t, err)
		log, err := raftlog.Open(filepath.Join(dir, "log"))
		must(t, err)
		t.Cleanup(func() { log.Close() })
		must(t, log.Restart(1, 1))
		g.nodes[m.ID], err = New(Options{
			File: file, Log: log, Applied: 1, Logger: slog.New(slog.DiscardHandler), Hold: func(*pb.Entry) {},
			Send: func(m *pb.Message) { messages <- m },
			Apply: func(e *pb.Entry) error {
				g.mu.Lock()
				defer g.mu.Unlock()
				g.applied[m.ID] += string(e.GetData())
				return nil
			},
		})
		must(t, err)
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, n := range g.nodes[1:] {
		running.Go(func() {
			if err := n.Run(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	running.Go(func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case m := <-messages:
				if cut := g.cutOff.Load(); cut != m.GetFrom() && cut != m.GetTo() {
					g.nodes[m.GetTo()].Step(m)
				}
			}
		}
	})
	return g
}

func (g *trio) nextLead() (l *Lead) {
	select {
	case l = <-g.nodes[1].Elected():
	case l = <-g.nodes[2].Elected():
	case l = <-g.nodes[3].Elected():
	}
	return l
}

func TestALeaderThatIsCutOffConfirmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t)
		old := g.nextLead()
		must(t, errors.Join(old.Commit([]byte("a")), old.Confirm()))

		g.cutOff.Store(old.node.id)
		answers := make(chan error, 2)
		go func() { answers <- old.Commit([]byte("lost")) }()
		go func() { answers <- old.Confirm() }()
		next := g.nextLead()
		if old.Err() == nil {
			t.Error("two members lead at once")
		}
		for range 2 {
			if err := <-answers; !errors.Is(err, store.ErrDeposed) {
				t.Errorf("the leader that was cut off has answered %v", err)
			}
		}
		must(t, next.Commit([]byte("b")))

		// It leads again, and its old term stays over.
		g.cutOff.Store(0)
		next.Leave(errors.New("it hands over"), old.node.id, 0)
		last := g.nextLead()
		if err := old.Commit([]byte("late")); last.node != old.node || !errors.Is(err, store.ErrDeposed) {
			t.Errorf("member %d leads, and a commit of the old term of %d gives %v", last.node.id, old.node.id, err)
		}
		must(t, last.Commit([]byte("c")))
		synctest.Wait()
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.applied != [4]string{"", "abc", "abc", "abc"} {
			t.Errorf("the members have applied %q", g.applied[1:])
		}
	})
}
