package rollout

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/revision"
)

const (
	// pieceBytes crosses a line of 9,600 bit/s within the time limit of a call.
	pieceBytes = 16 << 10
	// maxCachedBytes bounds the differences that are kept for the next neighbour that asks.
	maxCachedBytes = 8 << 20
)

// fetchCall asks for a piece of the newest revision. The reply is empty if the caller has it already.
var fetchCall = call.Method[fetchRequest, call.Raw]{Name: "revision.fetch", Direct: true}

type fetchRequest struct {
	Serial uint64        `json:"serial"` // of the caller's newest revision
	Hash   revision.Hash `json:"hash,omitzero"`
	Offset int           `json:"offset,omitempty"`
}

// A piece is part of a packed revision.
type piece struct {
	of   packing
	data []byte
}

// A packing identifies the bytes that pieces are cut from.
type packing struct {
	serial       uint64
	isDifference bool // from the caller's newest revision
	size         int
}

func (p piece) encode() []byte {
	b := binenc.AppendBool(binenc.AppendUint(nil, p.of.serial), p.of.isDifference)
	return append(binenc.AppendUint(b, uint64(p.of.size)), p.data...)
}

func decodePiece(b []byte) (piece, error) {
	in := binenc.NewReader(b)
	p := piece{packing{in.Uint(), in.Bool(), int(in.Max(revision.MaxPackedBytes))}, in.Rest()}
	if in.Err() != nil {
		return p, fault.New(fault.Invalid, "the revision is damaged or too large")
	}
	return p, nil
}

// The supplier hands the offered revision to neighbours. It makes each difference once, however many ask for it.
type supplier struct {
	archive *archive
	network func() *plan.Network
	offered atomic.Pointer[revision.Signed]

	mu          sync.Mutex // guards the cache, and allows one packing at a time
	cacheFor    *revision.Signed
	cache       map[revision.Hash][]byte // by base; the zero hash stands for none
	cachedBytes int
}

func newSupplier(archive *archive, parts Parts) *supplier {
	s := &supplier{archive: archive, network: parts.Network}
	fetchCall.Handle(parts.Calls, func(_ context.Context, from call.Caller, request fetchRequest) (call.Raw, error) {
		return s.answer(s.offerTo(from.Via), request)
	})
	return s
}

// offerTo returns the revision that a neighbour may have, or nil. One that has been taken out of the network gets none.
func (s *supplier) offerTo(peer string) *revision.Signed {
	if offered := s.offered.Load(); offered != nil && s.network().ManagedFrom != "" {
		if _, isMember := offered.Member(peer); isMember {
			return offered
		}
	}
	return nil
}

// answerVisitor also checks the key. An expired certificate is not listed under `revoked` when its key is replaced.
func (s *supplier) answerVisitor(cert *x509.Certificate, encoded []byte) ([]byte, error) {
	var request fetchRequest
	if err := json.Unmarshal(encoded, &request); err != nil {
		return nil, fault.New(fault.Invalid, "the request for a revision cannot be read: %v", err)
	}
	name := cert.Subject.CommonName
	offered := s.offerTo(name)
	if offered == nil {
		return nil, nil
	}
	member, _ := offered.Member(name)
	if pushed, err := x509.ParseCertificate(member.Certificate); err != nil || !pki.SameKey(pushed, cert) {
		return nil, fault.New(fault.Denied, "revision %d has no certificate for this key of %s", offered.Serial, name).
			WithRemedy("unpack the node's new bundle at the site")
	}
	return s.answer(offered, request)
}

func (s *supplier) answer(offered *revision.Signed, request fetchRequest) ([]byte, error) {
	if offered == nil || offered.Serial <= request.Serial {
		return nil, nil
	}
	packed, isDifference, err := s.pack(offered, request)
	if err != nil {
		return nil, err
	}
	rest := packed[min(max(request.Offset, 0), len(packed)):]
	return piece{packing{offered.Serial, isDifference, len(packed)}, rest[:min(len(rest), pieceBytes)]}.encode(), nil
}

func (s *supplier) pack(offered *revision.Signed, request fetchRequest) (packed []byte, isDifference bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cacheFor != offered || s.cachedBytes > maxCachedBytes {
		s.cacheFor, s.cache, s.cachedBytes = offered, map[revision.Hash][]byte{}, 0
	}
	key := request.Hash
	var base *revision.Signed
	if s.cache[key] == nil {
		base, err = s.archive.find(request.Serial)
		if err != nil {
			return nil, false, err
		}
		if base == nil || base.Hash != key {
			base, key = nil, revision.Hash{}
		}
	}
	if s.cache[key] == nil {
		packed, err = revision.Pack(offered, base)
		if err != nil {
			return nil, false, err
		}
		s.cache[key] = packed
		s.cachedBytes += len(packed)
	}
	return s.cache[key], key != revision.Hash{}, nil
}
