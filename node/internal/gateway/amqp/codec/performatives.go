package codec

import "math"

// The performatives have the fields that a node uses, under their names in the standard. Those of the type Value point
// into the frame.

// Open begins a connection.
type Open struct {
	ContainerID  string
	MaxFrameSize uint32
	ChannelMax   uint16
	IdleTimeout  uint32 // in milliseconds; 0 is none
	Offered      []string
	Desired      []string
	Properties   Value
}

// ReadOpen reads the fields of an open.
func ReadOpen(f Fields) (o Open, err error) {
	o.ContainerID = f.Text()
	f.Skip(1)
	o.MaxFrameSize, o.ChannelMax, o.IdleTimeout = f.Uint(math.MaxUint32), uint16(f.Uint(math.MaxUint16)), f.Uint(0)
	f.Skip(2)
	o.Offered, o.Desired, o.Properties = f.Symbols(), f.Symbols(), f.Next()
	return o, f.Err()
}

func (o Open) Append(b []byte) []byte {
	l := BeginList(b, IsOpen)
	return l.String(o.ContainerID).Null().Uint(o.MaxFrameSize).Ushort(o.ChannelMax).Uint(o.IdleTimeout).Null().Null().
		Symbols(o.Offered).Symbols(o.Desired).Value(o.Properties).End()
}

// Begin begins a session.
type Begin struct {
	RemoteChannel  uint16 // in an answer
	NextOutgoingID uint32
	IncomingWindow uint32
	OutgoingWindow uint32
	HandleMax      uint32
}

// ReadBegin reads the fields of a begin.
func ReadBegin(f Fields) (Begin, error) {
	s := Begin{uint16(f.Uint(0)), f.RequiredUint(), f.RequiredUint(), f.RequiredUint(), f.Uint(math.MaxUint32)}
	return s, f.Err()
}

func (s Begin) Append(b []byte) []byte {
	l := BeginList(b, IsBegin)
	return l.Ushort(s.RemoteChannel).Uint(s.NextOutgoingID).Uint(s.IncomingWindow).Uint(s.OutgoingWindow).Uint(s.HandleMax).End()
}

// Values of Attach.SenderSettleMode, other than 0 for unsettled.
const (
	SendSettled = 1
	SendMixed   = 2
)

// Attach begins a link.
type Attach struct {
	Name                 string
	Handle               uint32
	Receiver             bool // the role of the side that sends this frame
	SenderSettleMode     uint8
	ReceiverSettleMode   uint8
	Source, Target       Value
	InitialDeliveryCount uint32
	MaxMessageSize       uint64 // 0 is no limit
	Offered, Desired     []string
	Properties           Value
}

// ReadAttach reads the fields of an attach.
func ReadAttach(f Fields) (a Attach, err error) {
	a.Name, a.Handle, a.Receiver = f.Text(), f.RequiredUint(), f.Bool()
	a.SenderSettleMode, a.ReceiverSettleMode = uint8(f.Uint(SendMixed)), uint8(f.Uint(0))
	a.Source, a.Target = f.nextOf(Described), f.nextOf(Described)
	f.Skip(2)
	a.InitialDeliveryCount, a.MaxMessageSize = f.Uint(0), f.nextOf(Unsigned).Uint()
	a.Offered, a.Desired, a.Properties = f.Symbols(), f.Symbols(), f.Next()
	return a, f.Err()
}

func (a Attach) Append(b []byte) []byte {
	l := BeginList(b, IsAttach)
	return l.String(a.Name).Uint(a.Handle).Bool(a.Receiver).Ubyte(a.SenderSettleMode).Ubyte(a.ReceiverSettleMode).
		Value(a.Source).Value(a.Target).Null().Bool(false).Uint(a.InitialDeliveryCount).Ulong(a.MaxMessageSize).
		Symbols(a.Offered).Symbols(a.Desired).Value(a.Properties).End()
}

// Flow gives the windows of a session and, with HasHandle, the credit of one of its links.
type Flow struct {
	NextIncomingID uint32 // null reads as 0, which is where a node begins
	IncomingWindow uint32
	NextOutgoingID uint32
	OutgoingWindow uint32

	HasHandle     bool
	Handle        uint32
	DeliveryCount uint32 // null reads as 0, likewise
	LinkCredit    uint32
	Drain, Echo   bool
}

// ReadFlow reads the fields of a flow.
func ReadFlow(f Fields) (w Flow, err error) {
	w.NextIncomingID, w.IncomingWindow, w.NextOutgoingID, w.OutgoingWindow = f.Uint(0), f.RequiredUint(), f.Uint(0), f.Uint(0)
	w.Handle, w.HasHandle = f.OptionalUint()
	w.DeliveryCount, w.LinkCredit = f.Uint(0), f.Uint(0)
	f.Skip(1)
	w.Drain, w.Echo = f.Bool(), f.Bool()
	return w, f.Err()
}

func (w Flow) Append(b []byte) []byte {
	l := BeginList(b, IsFlow)
	l.Uint(w.NextIncomingID).Uint(w.IncomingWindow).Uint(w.NextOutgoingID).Uint(w.OutgoingWindow)
	if w.HasHandle {
		l.Uint(w.Handle).Uint(w.DeliveryCount).Uint(w.LinkCredit).Null().Bool(w.Drain).Bool(w.Echo)
	}
	return l.End()
}

// MaxTransferBytes is the most that a frame with a Transfer takes before its payload.
const MaxTransferBytes = 48

// Transfer carries a message, or with More a part of one. A node uses the delivery's id as its tag.
type Transfer struct {
	Handle        uint32
	DeliveryID    uint32
	MessageFormat uint32
	Settled, More bool
	State         State
	Aborted       bool
}

// ReadTransfer reads the fields of a transfer.
func ReadTransfer(f Fields) (t Transfer, err error) {
	t.Handle, t.DeliveryID = f.RequiredUint(), f.Uint(0)
	f.Skip(1)
	t.MessageFormat, t.Settled, t.More = f.Uint(0), f.Bool(), f.Bool()
	f.Skip(1)
	t.State = f.state()
	f.Skip(1)
	t.Aborted = f.Bool()
	return t, f.Err()
}

func (t Transfer) Append(b []byte) []byte {
	id := t.DeliveryID
	tag := [...]byte{byte(id >> 24), byte(id >> 16), byte(id >> 8), byte(id)}
	l := BeginList(b, IsTransfer)
	return l.Uint(t.Handle).Uint(id).Binary(tag[:]).Uint(t.MessageFormat).Bool(t.Settled).Bool(t.More).End()
}

// Disposition gives the state of the deliveries from First to Last.
type Disposition struct {
	Receiver    bool
	First, Last uint32
	Settled     bool
	State       State
}

// ReadDisposition reads the fields of a disposition.
func ReadDisposition(f Fields) (d Disposition, err error) {
	d.Receiver, d.First = f.Bool(), f.RequiredUint()
	d.Last, d.Settled, d.State = f.Uint(d.First), f.Bool(), f.state()
	return d, f.Err()
}

func (d Disposition) Append(b []byte) []byte {
	l := BeginList(b, IsDisposition)
	l.Bool(d.Receiver).Uint(d.First).Uint(d.Last).Bool(d.Settled)
	return l.add(d.State.append(l.b)).End()
}

// Detach ends a link. Closed also ends what it subscribed to.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

// ReadDetach reads the fields of a detach.
func ReadDetach(f Fields) (Detach, error) {
	d := Detach{f.RequiredUint(), f.Bool(), f.error()}
	return d, f.Err()
}

func (d Detach) Append(b []byte) []byte {
	l := BeginList(b, IsDetach)
	l.Uint(d.Handle).Bool(d.Closed)
	return l.add(d.Error.append(l.b)).End()
}

// End ends a session.
type End struct{}

func (End) Append(b []byte) []byte {
	l := BeginList(b, IsEnd)
	return l.End()
}

// Close ends a connection.
type Close struct{ Error *Error }

func (c Close) Append(b []byte) []byte {
	l := BeginList(b, IsClose)
	return l.add(c.Error.append(l.b)).End()
}
