package wire

import (
	"math"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// Hello is a client's first frame.
type Hello struct {
	Version  uint64
	User     string
	Password string
}

func (*Hello) Type() Type { return TypeHello }
func (f *Hello) fields(c *codec) {
	c.uint(&f.Version)
	c.text(&f.User)
	c.text(&f.Password)
}

// Welcome accepts a Hello.
type Welcome struct {
	Version        uint64
	Node           string
	Store          uint64 // random identity of the node's data folder
	MaxMessageSize int64
	Replicated     bool // the node pings often, and another address may take over from it
}

func (*Welcome) Type() Type { return TypeWelcome }
func (f *Welcome) fields(c *codec) {
	c.uint(&f.Version)
	c.text(&f.Node)
	c.uint(&f.Store)
	c.size(&f.MaxMessageSize)
	if c.optional(f.Replicated) {
		c.bool(&f.Replicated)
	}
}

// Refusal says why the node is about to hang up.
type Refusal struct {
	Code fault.Code
	Text string
}

func (*Refusal) Type() Type { return TypeRefusal }
func (f *Refusal) fields(c *codec) {
	upTo(c, &f.Code, math.MaxUint8)
	c.text(&f.Text)
}

// Ping shows that its sender is alive. It has no answer.
type Ping struct{}

func (*Ping) Type() Type    { return TypePing }
func (*Ping) fields(*codec) {}

// Producer names the source under which the requests that follow are numbered.
type Producer struct {
	Source string
}

func (*Producer) Type() Type { return TypeProducer }
func (f *Producer) fields(c *codec) {
	c.text(&f.Source)
}

// Commit is a numbered transaction.
type Commit struct {
	N    uint64
	Puts []Put
	Acks []Lease
}

func (*Commit) Type() Type { return TypeCommit }
func (f *Commit) fields(c *codec) {
	c.uint(&f.N)
	list(c, &f.Puts, MaxTransaction, func(p *Put) {
		c.text(&p.To)
		c.uint(&p.Upload)
		c.bytes((*[]byte)(&p.Record))
	})
	list(c, &f.Acks, MaxTransaction, func(l *Lease) {
		c.uint(&l.Consumer)
		c.uint(&l.Tag)
	})
}

// Decide is the numbered end of a two-phase put.
type Decide struct {
	N       uint64
	Message string
	Commit  bool
}

func (*Decide) Type() Type { return TypeDecide }
func (f *Decide) fields(c *codec) {
	c.uint(&f.N)
	c.text(&f.Message)
	c.bool(&f.Commit)
}

// Bye says that every numbered request has been answered. The node forgets the producer and hangs up.
type Bye struct{}

func (*Bye) Type() Type    { return TypeBye }
func (*Bye) fields(*codec) {}

// Upload starts or resumes a large body. Its Reply holds the offset to go on from. A second Reply reports a failure.
type Upload struct {
	ID     uint64
	To     string
	Token  string
	Header []byte // a record without a body, which gives the size
}

func (*Upload) Type() Type { return TypeUpload }
func (f *Upload) fields(c *codec) {
	c.uint(&f.ID)
	c.text(&f.To)
	c.text(&f.Token)
	c.bytes(&f.Header)
}

// Abort discards an upload.
type Abort struct {
	Upload uint64
}

func (*Abort) Type() Type { return TypeAbort }
func (f *Abort) fields(c *codec) {
	c.uint(&f.Upload)
}

// Consume opens a consumer, which its ID then names. Its Reply holds the lease time. A second Reply ends it.
type Consume struct {
	ID         uint64
	Queue      string
	Selector   message.Selector
	Peek       bool
	Patterns   []string
	Group      string
	Start      message.Start
	HasRetries bool
	Retries    int
	Where      string // A node that applies it adds true to the Reply. One of the first release ignores it.
}

func (*Consume) Type() Type { return TypeConsume }
func (f *Consume) fields(c *codec) {
	c.uint(&f.ID)
	c.text(&f.Queue)
	c.text(&f.Selector.ID)
	c.text(&f.Selector.Key)
	c.text(&f.Selector.Name)
	c.text(&f.Selector.CorrelationID)
	c.bool(&f.Peek)
	list(c, &f.Patterns, MaxList, c.text)
	c.text(&f.Group)
	c.start(&f.Start)
	c.bool(&f.HasRetries)
	upTo(c, &f.Retries, message.MaxRetries)
	if c.optional(f.Where != "") {
		c.text(&f.Where)
	}
}

// Grant allows more deliveries. With Probe it asks for a batch that is marked as drained.
type Grant struct {
	Consumer uint64
	Credit   int
	Probe    bool
}

func (*Grant) Type() Type { return TypeGrant }
func (f *Grant) fields(c *codec) {
	c.uint(&f.Consumer)
	upTo(c, &f.Credit, MaxList)
	c.bool(&f.Probe)
}

// Hold says that the application has these deliveries, and starts their leases afresh.
type Hold struct {
	Consumer uint64
	Tags     []uint64
}

func (*Hold) Type() Type { return TypeHold }
func (f *Hold) fields(c *codec) {
	c.uint(&f.Consumer)
	list(c, &f.Tags, MaxList, c.uint)
}

// Settle ends leases. With ID 0 it has no Reply.
type Settle struct {
	ID       uint64
	Consumer uint64
	Outcome  message.Outcome
	Reason   string
	Tags     []uint64
}

func (*Settle) Type() Type { return TypeSettle }
func (f *Settle) fields(c *codec) {
	c.uint(&f.ID)
	c.uint(&f.Consumer)
	upTo(c, &f.Outcome, message.Release)
	c.text(&f.Reason)
	list(c, &f.Tags, MaxList, c.uint)
}

// Fetch asks for a range of a delivery's spooled body, and extends its lease. Its Reply holds the bytes.
type Fetch struct {
	ID       uint64
	Consumer uint64
	Tag      uint64
	Offset   int64
	Length   int
}

func (*Fetch) Type() Type { return TypeFetch }
func (f *Fetch) fields(c *codec) {
	c.uint(&f.ID)
	c.uint(&f.Consumer)
	c.uint(&f.Tag)
	c.size(&f.Offset)
	upTo(c, &f.Length, MaxChunkBytes)
}

// Patterns replaces a subscriber's patterns.
type Patterns struct {
	ID       uint64
	Consumer uint64
	Patterns []string
	Start    message.Start
}

func (*Patterns) Type() Type { return TypePatterns }
func (f *Patterns) fields(c *codec) {
	c.uint(&f.ID)
	c.uint(&f.Consumer)
	list(c, &f.Patterns, MaxList, c.text)
	c.start(&f.Start)
}

// Known is answered once every broker in reach knows a subscriber's patterns.
type Known struct {
	ID       uint64
	Consumer uint64
}

func (*Known) Type() Type { return TypeKnown }
func (f *Known) fields(c *codec) {
	c.uint(&f.ID)
	c.uint(&f.Consumer)
}

// Cancel closes a consumer.
type Cancel struct {
	ID       uint64
	Consumer uint64
}

func (*Cancel) Type() Type { return TypeCancel }
func (f *Cancel) fields(c *codec) {
	c.uint(&f.ID)
	c.uint(&f.Consumer)
}

// Checks offers to answer for a producer group's undecided puts.
type Checks struct {
	ID       uint64
	Producer string
}

func (*Checks) Type() Type { return TypeChecks }
func (f *Checks) fields(c *codec) {
	c.uint(&f.ID)
	c.text(&f.Producer)
}

// Check asks about an undecided put.
type Check struct {
	Entry []byte // as message.AppendEntry writes it
}

func (*Check) Type() Type { return TypeCheck }
func (f *Check) fields(c *codec) {
	c.bytes(&f.Entry)
}

// Admin runs an operation. The result comes in Part frames before the Reply.
type Admin struct {
	ID   uint64
	Name string
	Args []byte
}

func (*Admin) Type() Type { return TypeAdmin }
func (f *Admin) fields(c *codec) {
	c.uint(&f.ID)
	c.text(&f.Name)
	c.bytes(&f.Args)
}

// Backup asks for an archive of the node, which comes in Part frames before the Reply.
type Backup struct {
	ID uint64
}

func (*Backup) Type() Type { return TypeBackup }
func (f *Backup) fields(c *codec) {
	c.uint(&f.ID)
}

// A Lease names a delivery.
type Lease struct{ Consumer, Tag uint64 }
