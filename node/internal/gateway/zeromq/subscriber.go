package zeromq

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	maxPrefixes    = 1000
	maxPrefixBytes = 1024

	// In ZMTP 3.0 a subscription is a message that starts with one of these.
	cancelByte    = 0
	subscribeByte = 1
)

// A subscriber is a peer of the XPUB side. It has one subscription, with patterns wide enough for all its prefixes,
// which keeps publications in order across them. The prefixes then pick from what that delivers.
type subscriber struct {
	*connection
	history bool
	live    gateway.Topics

	mu       sync.Mutex // held while the prefixes change or publications are sent
	prefixes []*prefix  // oldest first; a publication belongs to the first that matches
	body     *bufio.Reader
}

type prefix struct {
	text     string
	patterns []string
	// replayed is the last number sent as history in each stream. The live subscription may bring those again.
	replayed map[stream]uint64
}

// A stream is publications that arrive in the order of their numbers.
type stream struct {
	origin string
	epoch  uint64
}

func streamOf(h *message.Header) stream { return stream{h.Origin, h.Epoch} }

func newSubscriber(c *connection, history bool) *subscriber {
	s := &subscriber{connection: c, history: history, body: bufio.NewReaderSize(nil, maxPrefixBytes)}
	s.live = gateway.Topics{Conn: c.Conn, Deliver: s.deliver}
	return s
}

func (s *subscriber) read() error {
	for {
		p, err := s.next(func() int { return maxCommandBytes })
		switch single := len(p.sizes) == 1 && len(p.data) > 0; {
		case err != nil:
		case p.command == "SUBSCRIBE":
			err = s.subscribe(string(p.data))
		case p.command == "CANCEL":
			err = s.cancel(string(p.data))
		case single && p.data[0] == subscribeByte:
			err = s.subscribe(string(p.data[1:]))
		case single && p.data[0] == cancelByte:
			err = s.cancel(string(p.data[1:]))
		}
		if err != nil {
			return err
		}
	}
}

// patternsFor returns patterns for what a prefix can match. The first covers every such topic. Narrower ones follow,
// for a user who may not subscribe to that.
func patternsFor(prefix string) []string {
	var patterns []string
	if topic, _, whole := strings.Cut(prefix, ","); whole {
		patterns = []string{topic}
	} else if stem := prefix[:strings.LastIndexByte(prefix, '.')+1]; stem == prefix {
		patterns = []string{stem + "**", stem + "*"}
	} else {
		patterns = []string{stem + "**", stem + "*", prefix + ".**", prefix + ".*", prefix}
	}
	if topic, _, _ := strings.Cut(prefix, ","); strings.Contains(topic, "*") {
		patterns = nil // In a prefix it is a plain character, which no topic has.
	}
	return append(slices.DeleteFunc(patterns, func(p string) bool { return names.CheckPattern(p, false) != nil }), rawTopic)
}

// subscribe ignores a prefix that the peer has already: a proxy repeats it for each of its own subscribers.
func (s *subscriber) subscribe(text string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.prefixes, func(p *prefix) bool { return p.text == text }) {
		return nil
	}
	if len(s.prefixes) == maxPrefixes || len(text) > maxPrefixBytes {
		s.Warn("a ZeroMQ subscription was refused", fault.New(fault.TooLarge, "a socket may have %d prefixes of up to %d bytes",
			maxPrefixes, maxPrefixBytes).
			WithRemedy("use fewer and shorter ones"))
		return nil
	}
	p := &prefix{text: text}
	var refusal error
	for _, pattern := range patternsFor(text) {
		if slices.ContainsFunc(p.patterns, func(wider string) bool { return names.Covers(wider, pattern) }) {
			continue
		}
		switch err := s.live.Set(slices.Concat(s.patterns(), p.patterns, []string{pattern}), message.FromNew); {
		case err == nil:
			p.patterns = append(p.patterns, pattern)
		case errors.Is(err, fault.Denied) || errors.Is(err, fault.Invalid):
			refusal = cmp.Or(refusal, err)
		default:
			return err
		}
	}
	if refusal != nil && !slices.ContainsFunc(p.patterns, func(pattern string) bool { return pattern != rawTopic }) {
		s.Warn("a ZeroMQ subscription was refused", refusal)
	}
	if len(p.patterns) == 0 {
		return nil
	}
	s.prefixes = append(s.prefixes, p)
	if s.history {
		return s.replay(p)
	}
	return nil
}

func (s *subscriber) cancel(text string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prefixes = slices.DeleteFunc(s.prefixes, func(p *prefix) bool { return p.text == text })
	return s.live.Set(s.patterns(), message.FromNew)
}

func (s *subscriber) patterns() (all []string) {
	for _, p := range s.prefixes {
		all = append(all, p.patterns...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// replay sends the history of a new prefix while live traffic waits. It takes a subscription of its own, because the
// live one may have had the same pattern for another prefix all along.
func (s *subscriber) replay(p *prefix) error {
	past, err := s.Session.Consume(session.Reading{Patterns: slices.Clone(p.patterns), Start: message.Start{From: message.FromFirst}})
	if err != nil {
		return err
	}
	defer past.Close()
	past.Grant(gateway.Credit)
	past.Probe()
	p.replayed = map[stream]uint64{}
	send := s.sender(func(owner *prefix, h *message.Header) bool {
		if owner == p {
			p.replayed[streamOf(h)] = max(p.replayed[streamOf(h)], h.Number)
		}
		return owner == p
	})
	for {
		batch, err := past.Next(s.Ctx)
		if err == nil {
			err = s.Pass(past, &batch, send)
		}
		if err != nil || batch.Drained {
			return err
		}
	}
}

func (s *subscriber) deliver(from session.Consumer, batch *message.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Pass(from, batch, s.sender(func(owner *prefix, h *message.Header) bool {
		last, replayed := owner.replayed[streamOf(h)]
		return !replayed || h.Number > last
	}))
}

// sender returns a visitor that sends the publications that match a prefix and that are wanted.
func (s *subscriber) sender(wanted func(owner *prefix, h *message.Header) bool) gateway.Visitor {
	return func(h *message.Header, body io.Reader) error {
		s.body.Reset(body)
		defer s.body.Reset(nil)
		start, err := s.body.Peek(int(min(h.Size, maxPrefixBytes)))
		if err != nil {
			return err
		}
		owner, f := s.match(h, start)
		if owner == nil || !wanted(owner, h) {
			return nil
		}
		return s.Write(func(out *bufio.Writer) error { return f.write(out, s.body) })
	}
}

// match finds a publication's prefix. One that came another way has a topic frame, unless the prefix has the comma.
func (s *subscriber) match(h *message.Header, start []byte) (*prefix, framing) {
	f, own := framingOf(h)
	if !own {
		f = withComma(h)
	}
	head := f.head(start)
	for _, p := range s.prefixes {
		if !strings.HasPrefix(head, p.text) {
			continue
		}
		if !own && len(p.text) <= len(h.Topic) {
			f = withTopicFrame(h, h.Size)
		}
		return p, f
	}
	return nil, f
}
