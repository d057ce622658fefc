package link

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// patience bounds every wait for something that should happen.
const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type authority struct {
	cert *x509.Certificate
	key  ed25519.PrivateKey
}

// newAuthority derives its key from seed, so that two processes can share one.
func newAuthority(seed byte) authority {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return authority{must(x509.ParseCertificate(der)), key}
}

// issue returns the TLS configuration of a node, for either role.
func (a authority) issue(name string, life time.Duration) *tls.Config {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(life),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, a.cert, public, a.key))
	pool := x509.NewCertPool()
	pool.AddCert(a.cert)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

var testCA = newAuthority(1)

type node struct {
	*Endpoint
	tls      atomic.Pointer[tls.Config]
	failures chan error
	metered  atomic.Bool
}

func newNode(t testing.TB, name, listen string) *node {
	t.Helper()
	n := &node{failures: make(chan error, 100)}
	n.tls.Store(testCA.issue(name, time.Hour))
	var err error
	n.Endpoint, err = Open(Config{
		Listen:         listen,
		ResetKey:       [32]byte{1},
		ServerTLS:      n.tls.Load,
		ExpectsMetered: n.metered.Load,
		ClientTLS: func(peer string) *tls.Config {
			config := n.tls.Load().Clone()
			config.ServerName = peer
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return &n.tls.Load().Certificates[0], nil
			}
			return config
		},
		OnHandshakeError: func(_ net.Addr, err error) {
			select {
			case n.failures <- err:
			default:
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	return n
}

func newNodes(t testing.TB) (shop, hq *node) {
	return newNode(t, "shop", ""), newNode(t, "hq", "127.0.0.1:0")
}

func connect(t testing.TB, from, to *node, address string, transport Transport) (dialled, accepted *Link) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dialled, err := from.Dial(ctx, Target{Peer: "hq", Address: address, Transport: transport})
	if err != nil {
		t.Fatal(err)
	}
	accepted, err = to.Accept(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return dialled, accepted
}

func linked(t testing.TB, transport Transport) (dialled, accepted *Link) {
	t.Helper()
	if transport == Memory {
		a, b := Pair()
		t.Cleanup(func() {
			a.Close("done")
			b.Close("done")
		})
		return a, b
	}
	shop, hq := newNodes(t)
	dialled, accepted = connect(t, shop, hq, hq.Addr(), transport)
	markNear(dialled, accepted)
	return dialled, accepted
}

// markNear says how short loopback is, which a busy machine may never show. The window would then shrink, and stripes
// come and go.
func markNear(links ...*Link) {
	for _, l := range links {
		l.mu.Lock()
		l.congestion.window.near = true
		l.mu.Unlock()
	}
}

func each(t *testing.T, transports []Transport, test func(*testing.T, Transport)) {
	t.Parallel()
	for _, transport := range transports {
		t.Run(string(transport), func(t *testing.T) {
			t.Parallel()
			test(t, transport)
		})
	}
}

var (
	networks = []Transport{QUIC, TCP}
	all      = []Transport{QUIC, TCP, Memory}
)

func await[T any](t testing.TB, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("no %s after %v", what, patience)
		panic("unreachable")
	}
}

func until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	poll := time.NewTicker(2 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !holds(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("not true after %v: %s", patience, what)
		}
	}
}

var pattern = func() []byte {
	b := make([]byte, MaxPieceBytes)
	rand.Read(b)
	return b
}()

// pump sends count numbered pieces of at most sizeLimit bytes, as an owner would.
func pump(l *Link, count, sizeLimit int) {
	for i := 0; i < count; {
		if room := l.Room(); room > 0 {
			l.SendPiece(binary.BigEndian.AppendUint32(nil, uint32(i)), pattern[i%256:][:min(room, sizeLimit)-4])
			i++
			continue
		}
		select {
		case <-l.Wake():
		case <-l.Done():
			return
		}
	}
}

// collect checks that each of pump's pieces arrives intact and once, calling
// step with the number so far.
func collect(t testing.TB, l *Link, count int, step func(int)) {
	t.Helper()
	seen := make([]bool, count)
	for n := range count {
		select {
		case f := <-l.Pieces():
			i := int(binary.BigEndian.Uint32(f.Data))
			if seen[i] || !bytes.HasPrefix(pattern[i%256:], f.Data[4:]) {
				t.Errorf("piece %d is damaged or came twice", i)
			}
			seen[i] = true
			f.Release()
		case <-l.Done():
			t.Errorf("the link ended after %d of %d pieces: %v", n, count, l.Err())
			return
		case <-time.After(patience):
			t.Errorf("only %d of %d pieces came", n, count)
			return
		}
		if step != nil {
			step(n + 1)
		}
	}
}
