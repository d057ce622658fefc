package trail

import (
	"context"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/queue"
)

// deliver hands records to the managing node. The answer is the chain's head there, encoded, once that is on disk: the
// statement's To if they were taken. Without runs it only asks for that head, and needs no signature.
var deliver = call.Method[shipment, []byte]{Name: "audit.deliver"}

// A shipment is a delivery on its way.
type shipment struct {
	Statement pki.Signed `json:"statement"`
	Runs      []byte     `json:"runs,omitempty"` // one after the other, compressed with S2
}

// maxShipmentBytes bounds the runs of a shipment when they are unpacked.
const maxShipmentBytes = 2 * deliveryBytes

// Receive has the node take the records of others, whenever the network file makes it the managing one.
func Receive(parts Parts, calls *call.Exchange) {
	deliver.Handle(calls, func(ctx context.Context, _ call.Caller, s shipment) ([]byte, error) {
		head, err := receiver{parts}.take(ctx, s)
		return head.Append(nil), err
	})
}

type receiver struct{ Parts }

func (r receiver) take(ctx context.Context, s shipment) (audit.Head, error) {
	if r.Network().ManagedFrom != r.Self || r.Identity == nil {
		return audit.Head{}, fault.New(fault.Denied, "%s is not the managing node in its own network file", r.Self).
			WithRemedy("reload it with the current file")
	}
	in := binenc.NewReader(s.Statement.Text)
	d := delivery{Statement: audit.ReadStatement(&in)}
	if in.Err() != nil || names.Check("unit", d.Unit) != nil {
		return audit.Head{}, errShipment("its statement cannot be read")
	}
	if len(s.Runs) == 0 {
		return r.Archive.add(ctx, d)
	}
	d.proof = audit.SignedHead{Head: d.To, Proof: s.Statement, At: time.Now()}
	signer, err := r.Identity.Signer(audit.Purpose, s.Statement, d.proof.At)
	switch {
	case err != nil:
		return audit.Head{}, errShipment(err.Error())
	case signer != d.Node || signer == r.Self:
		return audit.Head{}, errShipment(signer + " has signed for " + d.Node)
	}
	d.runs, err = unpack(s.Runs, d.Statement)
	if err == nil {
		err = r.checkRoom()
	}
	if err != nil {
		return audit.Head{}, err
	}
	return r.Archive.add(ctx, d)
}

func errShipment(cause string) error {
	return fault.New(fault.Invalid, "the audit records are refused: %s", cause)
}

func pack(runs []audit.Run) []byte {
	var b []byte
	for _, run := range runs {
		b = run.Append(b)
	}
	return s2.Encode(nil, b)
}

// unpack returns the runs, if they are exactly those of the statement.
func unpack(packed []byte, s audit.Statement) (runs []audit.Run, err error) {
	if size, err := s2.DecodedLen(packed); err != nil || size > maxShipmentBytes {
		return nil, errShipment("they cannot be unpacked")
	}
	data, err := s2.Decode(nil, packed)
	if err != nil {
		return nil, errShipment("they cannot be unpacked")
	}
	head := s.From
	for in := binenc.NewReader(data); in.Len() > 0; {
		run := audit.ReadRun(&in)
		if in.Err() != nil || run.From != head || len(run.Records) == 0 || len(runs) == deliveryRuns {
			return nil, errShipment("they are not consecutive")
		}
		if !run.Intact() {
			return nil, errShipment("they do not match their hashes")
		}
		runs, head = append(runs, run), run.To
	}
	if head != s.To {
		return nil, errShipment("they are not those that their node has signed for")
	}
	return runs, nil
}

func (r receiver) checkRoom() error {
	u, err := r.Units.Default()
	low := false
	if err == nil {
		err = u.View(func(tx *queue.ReadTx) { low = tx.DiskIsLow() })
	}
	if low {
		return fault.New(fault.Full, "the disk of %s is too full for audit records", r.Self).WithRemedy("free some space")
	}
	return err
}
