package codec

// An Error is a condition for programs, such as amqp:not-found, and a description for people.
type Error struct {
	Condition   string
	Description string
	Info        Value
}

func (f *Fields) error() *Error {
	v := f.nextOf(Described)
	if v.IsNull() {
		return nil
	}
	_, list := v.Described()
	fields := list.Fields(List)
	e := &Error{Condition: fields.Text(), Description: fields.Text()}
	f.check(fields.Err())
	return e
}

func (e *Error) append(b []byte) []byte {
	if e == nil {
		return append(b, codeNull)
	}
	l := BeginList(b, IsError)
	return l.Symbol(e.Condition).String(e.Description).Value(e.Info).End()
}

// A State is what has become of a delivery.
type State struct {
	// Outcome is IsAccepted, IsRejected, IsReleased, IsModified or IsDeclared, or anything else for none yet.
	Outcome Descriptor
	// Transaction is the id of the transaction that the outcome is part of, or that it declares.
	Transaction       string
	Error             *Error // of a rejection
	Failed            bool   // of a modification
	UndeliverableHere bool   // of a modification
}

func (f *Fields) state() (s State) {
	outcome, list := f.nextOf(Described).Described()
	fields := list.Fields(List)
	if outcome == IsTransactionalState {
		s.Transaction = string(fields.Binary())
		outcome, list = fields.nextOf(Described).Described()
		f.check(fields.Err())
		fields = list.Fields(List)
	}
	switch outcome {
	case IsRejected:
		s.Error = fields.error()
	case IsModified:
		s.Failed, s.UndeliverableHere = fields.Bool(), fields.Bool()
	case IsDeclared:
		s.Transaction = string(fields.Binary())
	}
	s.Outcome = outcome
	f.check(fields.Err())
	return s
}

func (s State) append(b []byte) []byte {
	if s.Transaction != "" && s.Outcome != IsDeclared {
		l := BeginList(b, IsTransactionalState)
		l.Binary([]byte(s.Transaction))
		s.Transaction = ""
		return l.add(s.append(l.b)).End()
	}
	if s.Outcome == Unknown {
		return append(b, codeNull)
	}
	l := BeginList(b, s.Outcome)
	switch s.Outcome {
	case IsRejected:
		l.add(s.Error.append(l.b))
	case IsModified:
		l.Bool(s.Failed).Bool(s.UndeliverableHere)
	case IsDeclared:
		l.Binary([]byte(s.Transaction))
	}
	return l.End()
}

// A Terminus is a link's source or target.
type Terminus struct {
	Kind             Descriptor // IsSource, IsTarget or IsCoordinator; Unknown for null
	Address          string
	Durable          uint32
	ExpiryPolicy     string
	Dynamic          bool
	DistributionMode string // of a source
	Filters          Value  // of a source
	Capabilities     []string
}

// ReadTerminus reads the source or the target of an attach.
func ReadTerminus(v Value) (t Terminus, err error) {
	kind, list := v.Described()
	t.Kind = kind
	f := list.Fields(List)
	if kind != IsCoordinator {
		t.Address, t.Durable, t.ExpiryPolicy = f.Text(), f.Uint(0), f.Text()
		f.Skip(1)
		t.Dynamic = f.Bool()
		f.Skip(1)
	}
	if kind == IsSource {
		t.DistributionMode, t.Filters = f.Text(), f.nextOf(Map)
		f.Skip(2)
	}
	t.Capabilities = f.Symbols()
	return t, f.Err()
}

// Encode returns the terminus as a field of an attach.
func (t Terminus) Encode() Value {
	l := BeginList(nil, t.Kind)
	if t.Kind != IsCoordinator {
		l.OptionalString(t.Address).Uint(t.Durable).Symbol(t.ExpiryPolicy).Uint(0).Bool(t.Dynamic).Null()
	}
	if t.Kind == IsSource {
		l.Symbol(t.DistributionMode).Value(t.Filters).Null().Null()
	}
	return l.Symbols(t.Capabilities).End()
}
