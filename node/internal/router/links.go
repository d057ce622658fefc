package router

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/internal/wake"
)

// An advert is one node's word on which of its channels are down. Nodes pass each new one on to their neighbours.
type advert struct {
	Node    string   `json:"node"`
	Version uint64   `json:"version"`
	Down    []string `json:"down,omitempty"`

	stamp uint64 // links.stamp when it was stored
}

var tellLinks = admin.Op[[]advert, admin.None]{Name: "links"}

const advertsPerCall = 256

// links is what this node knows of the state of all channels.
type links struct {
	changed wake.Signal

	mu      sync.Mutex
	version uint64
	down    []string // this node's own
	adverts map[string]advert
	stamp   uint64
	told    map[string]*telling
}

// telling is how far a neighbour has been told in its current session.
type telling struct {
	stamp uint64
	busy  bool
}

func (l *links) init() {
	l.changed, l.adverts, l.told = wake.New(), map[string]advert{}, map[string]*telling{}
}

func (l *links) store(a advert) {
	l.stamp++
	a.stamp = l.stamp
	l.adverts[a.Node] = a
}

func (l *links) forget(peer string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.told, peer)
	l.changed.Notify()
}

// Changed implements channel.Host.
func (r *Router) Changed(peer string) {
	r.links.changed.Notify()
	r.Broker.Changed(peer)
}

func (r *Router) hearLinks(_ context.Context, adverts []advert) (admin.None, error) {
	l, v := &r.links, r.View()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range adverts {
		switch known := l.adverts[a.Node]; {
		case a.Version <= known.Version || v.Node(a.Node) == nil || len(a.Down) > len(v.Nodes):
			continue
		case a.Node == r.Self: // from before a wipe or a restore, so it must be outbid
			l.version = a.Version + 1
			l.store(advert{Node: r.Self, Version: l.version, Down: l.down})
		default:
			l.store(a)
		}
		l.changed.Notify()
	}
	return admin.None{}, nil
}

// recompute makes the route table from the current file and links.
func (r *Router) recompute() {
	l := &r.links
	l.mu.Lock()
	defer l.mu.Unlock()
	down := map[route.Link]bool{}
	for _, peer := range l.down {
		down[route.Between(r.Self, peer)] = true
	}
	for _, a := range l.adverts {
		for _, peer := range a.Down {
			if a.Node != r.Self && peer != r.Self { // it knows its own channels best
				down[route.Between(a.Node, peer)] = true
			}
		}
	}
	r.table.Store(route.NewTable(r.View().Network, r.Self, down))
}

func (r *Router) spreadLinks(ctx context.Context) {
	for {
		neighbours := r.View().Neighbours(r.Self)
		r.observe(neighbours)
		r.recompute()
		r.reroute.Notify()
		for _, peer := range neighbours {
			if r.Channels.State(peer) == channel.Up {
				r.tell(ctx, peer)
			}
		}
		// A hub rests for longer, so that its spokes coming and going cost it time in proportion to their number.
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(len(neighbours)) * 2 * time.Millisecond):
		}
		select {
		case <-ctx.Done():
			return
		case <-r.links.changed:
		}
	}
}

// observe reads the state of this node's own channels. An idle on-demand channel counts as usable.
func (r *Router) observe(neighbours []string) {
	var down []string
	for _, peer := range neighbours {
		if state := r.Channels.State(peer); state == channel.Down || state == channel.Paused {
			down = append(down, peer)
		}
	}
	l := &r.links
	l.mu.Lock()
	defer l.mu.Unlock()
	same := slices.Equal(down, l.down)
	l.down = down
	// A leaf has nothing to add to what its one neighbour says.
	if own, ok := l.adverts[r.Self]; len(neighbours) > 1 && (!ok || !same) || len(own.Down) > 0 && !same {
		l.version++
		l.store(advert{Node: r.Self, Version: l.version, Down: down})
	}
}

// tell sends a neighbour the adverts that it has not had from this node, in the background.
func (r *Router) tell(ctx context.Context, peer string) {
	l := &r.links
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.told[peer]
	if t == nil {
		t = &telling{}
		l.told[peer] = t
	}
	if t.busy || t.stamp == l.stamp {
		return
	}
	var news []advert
	for _, a := range l.adverts {
		if a.stamp > t.stamp {
			news = append(news, a)
		}
	}
	stamp := l.stamp
	t.busy = true
	r.wg.Go(func() {
		var err error
		for part := range slices.Chunk(news, advertsPerCall) {
			_, err = tellLinks.Call(ctx, r.callNeighbour(peer), part)
			if err != nil {
				select { // and then try again, if the session has lasted
				case <-ctx.Done():
				case <-time.After(time.Second):
				}
				break
			}
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		t.busy = false
		if err == nil {
			t.stamp = stamp
		}
		if t.stamp != l.stamp {
			l.changed.Notify()
		}
	})
}

// Routes returns the way to every other node.
func (r *Router) Routes() []admin.Route {
	table, routes := r.table.Load(), []admin.Route{}
	for _, node := range r.View().Nodes {
		if to, ok := table.To(node.Name); ok {
			routes = append(routes, admin.Route{Node: node.Name, Via: to.Next, Path: table.Path(node.Name), Up: to.Up})
		}
	}
	return routes
}
