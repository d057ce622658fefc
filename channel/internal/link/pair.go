package link

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"net"
	"sync"
	"time"
)

// Pair returns two links joined in memory. They behave like any other, but have
// no certificates and end only by Close. Close both: an end whose frames are
// not taken never sees the other's Close. Their goroutines then stop by themselves.
func Pair() (*Link, *Link) {
	secret := []byte(rand.Text())
	newEnd := func(control, stripe net.Conn) *Link {
		return startLink(setup{
			transport: Memory, remote: control.RemoteAddr(), control: newPipe(memoryStream{control}, false),
			export: func(label string, context []byte, length int) ([]byte, error) {
				return hkdf.Key(sha256.New, secret, context, label, length)
			},
			running: new(sync.WaitGroup), onEnd: func() {},
		}, newPipe(memoryStream{stripe}, true), 1)
	}
	controlA, controlB := net.Pipe()
	stripeA, stripeB := net.Pipe()
	return newEnd(controlA, stripeA), newEnd(controlB, stripeB)
}

type memoryStream struct{ net.Conn }

func (memoryStream) tryWrite([]byte) bool       { return false }
func (memoryStream) path() pathState            { return pathState{} }
func (memoryStream) setHeartbeat(time.Duration) {}
func (memoryStream) transport() Transport       { return Memory }
func (s memoryStream) close(string)             { s.Close() }
