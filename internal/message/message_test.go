package message

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
)

var fullHeader = Header{
	Kind: File, Priority: 9, Transient: true, Size: 1 << 40, ID: "id", OwnID: true, Origin: "总部",
	PutAt: time.UnixMilli(1_700_000_000_123), TTL: time.Hour, Delay: time.Minute, Retries: 3, HasRetries: true,
	Name: "name", Type: "type", Key: "key", Producer: "producer", CorrelationID: "correlation", ReplyTo: "a@b",
	Receipt: "c@d", Fields: []Field{{"x", "", Untyped}, {"", "y", TypeText}}, SenderID: "s", Private: "p", Publisher: "c",
	Topic: "a.b", Epoch: 1<<63 + 1, Number: 7,
	Parts: []byte{0, 1}, Spooled: true, Hash: Hash{1, 31: 2}, Path: "dir/file", ModTime: time.Unix(5, 6),
	Executable: true, Members: 2, Custody: Stamp{CustodyNumbered, 1<<63 + 2, 8}, Unknown: Unknown{0x80, []byte{200, 1, 7}},
}

func encode(t testing.TB, h Header, body string) Record {
	t.Helper()
	record, err := Encode(&h, []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func TestEveryFieldSurvivesEncoding(t *testing.T) {
	for field, value := range reflect.ValueOf(fullHeader).Fields() {
		if value.IsZero() {
			t.Errorf("fullHeader does not set %s", field.Name)
		}
	}
	for _, want := range []Header{{}, {HasRetries: true}, fullHeader} {
		var got Header
		if err := encode(t, want, "").Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
}

// These bytes lie in users' queues, so they never change.
func TestStoredTypesAndAMQPFieldsAreRead(t *testing.T) {
	stored := Record("\x15\x00\x00\x04\x00\x00" + "\x0e\x03\x01n7" + "\x18\x01\x03" + "\x19\x01s" + "\x1a\x01p" + "\x1b\x01c")
	want := Header{Priority: 4, Fields: []Field{{"n", "7", TypeInteger}}, SenderID: "s", Private: "p", Publisher: "c"}
	var got Header
	if err := stored.Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
}

func TestDecode(t *testing.T) {
	var h Header
	if record := Record("\x0a\x00\x00\x04\x00\x02\xf0\x01?\x02\x01xhi"); record.Decode(&h) != nil || h.Origin != "x" || string(record.Body()) != "hi" {
		t.Errorf("a record with an unknown tag was decoded as %+v", h)
	}
	for name, record := range map[string]Record{
		"short body":          encode(t, Header{Size: 3}, "ab"),
		"body beside a spool": encode(t, Header{Size: 2, Spooled: true}, "ab"),
		"oversized body":      encode(t, Header{Size: MaxInline + 1}, strings.Repeat("a", MaxInline+1)),
		"priority":            encode(t, Header{Priority: 10}, ""),
		"negative lifetime":   encode(t, Header{TTL: -1}, ""),
		"cut header":          encode(t, fullHeader, "")[:40],
	} {
		if err := record.Decode(&h); !errors.Is(err, binenc.ErrMalformed) {
			t.Errorf("%s: Decode = %v", name, err)
		}
	}
	if _, err := Encode(&Header{Fields: []Field{{Name: "a", Value: strings.Repeat("b", MaxHeaderBytes)}}}, nil); !errors.Is(err, fault.Invalid) {
		t.Errorf("an oversized header: Encode = %v", err)
	}
}

func TestCheck(t *testing.T) {
	if err := fullHeader.Check(); err != nil {
		t.Error(err)
	}
	bad := []Header{
		{Key: strings.Repeat("k", MaxTextBytes+1)}, {Priority: 10}, {Delay: -1}, {TTL: time.Second, Delay: time.Second},
		{Retries: -1}, {Fields: make([]Field, MaxFields+1)}, {Kind: Group},
	}
	for _, path := range []string{"", "/etc", "a/../b", "a//b", "./a", "a\x00", strings.Repeat("a", MaxPathBytes+1)} {
		bad = append(bad, Header{Kind: File, Path: path})
	}
	for _, h := range bad {
		if err := h.Check(); !errors.Is(err, fault.Invalid) {
			t.Errorf("Check of %+v = %v", h, err)
		}
	}
}

func TestIDs(t *testing.T) {
	source := NewSource()
	if !source.Valid() || Source("abcdefgh/jklmnop").Valid() || NewIDs().Next() == source.ID(1) {
		t.Error("sources are malformed, or not distinct")
	}
	if Stem(source.ID(1000)) != Stem(source.ID(1999)) || Stem(source.ID(1999)) == Stem(source.ID(2000)) || Stem("order-1000") != "order-1000" {
		t.Error("a stem does not cover exactly a thousand ids")
	}
	group := Header{Kind: Group, ID: "g.1"}
	if !(Selector{ID: MemberID(group.ID, 12)}).Matches(&group) || (Selector{ID: "g.1.x"}).Matches(&group) {
		t.Error("a group is not selected by exactly its members' ids")
	}
}

func TestView(t *testing.T) {
	view := NewView("orders", &Header{ID: "a", Origin: "hq", Size: 1}, &Entry{Attempts: 1, Dead: "why", For: "q@hq"})
	view.SetBody([]byte{0xff})
	const want = `{"id":"a","origin":"hq","queue":"orders","priority":0,"persistent":true,"put_at":"0001-01-01T00:00:00Z",` +
		`"size":1,"attempts":1,"body_base64":"/w==","dead":{"reason":"why","queue":"q@hq"}}`
	if got, err := json.Marshal(view); string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func groupBody(t testing.TB) []byte {
	first, err := AppendMember(nil, &Header{Size: 3, Key: "own"})
	second, err2 := AppendMember(append(first, "one"...), &Header{Kind: File, Path: "f"})
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	return second
}

func readGroup(body []byte, members int) (text string, err error) {
	g := NewGroupReader(&Header{Kind: Group, ID: "g", Key: "shared", Members: members, Size: int64(len(body))}, bytes.NewReader(body))
	for {
		h, err := g.Next()
		if errors.Is(err, io.EOF) {
			return text, nil
		} else if err != nil {
			return text, err
		}
		content, err := io.ReadAll(g)
		if err != nil {
			return text, err
		}
		text += h.ID + " " + h.Key + " " + string(content) + ";"
	}
}

func TestGroupIsReadWholeOrRefused(t *testing.T) {
	body := groupBody(t)
	if text, err := readGroup(body, 2); text != "g.1 own one;g.2 shared ;" || err != nil {
		t.Fatalf("read %q, %v", text, err)
	}
	for end := range body {
		if _, err := readGroup(body[:end], 2); !errors.Is(err, fault.Invalid) {
			t.Errorf("cut at %d: %v", end, err)
		}
	}
	if _, err := readGroup(body, 1); !errors.Is(err, fault.Invalid) {
		t.Errorf("one member too many: %v", err)
	}
}

type unreadable struct{}

func (unreadable) ReadAt([]byte, int64) (int, error) { return 0, syscall.EIO }

func TestAFailedReadSaysNothingAboutAGroup(t *testing.T) {
	body := groupBody(t)
	for end := range len(body) + 1 {
		g := NewGroupReader(&Header{Kind: Group, Members: 2, Size: int64(len(body))},
			io.MultiReader(bytes.NewReader(body[:end]), iotest.ErrReader(syscall.EIO)))
		var err error
		for err == nil {
			_, err = g.Next()
		}
		if !errors.Is(err, syscall.EIO) || errors.Is(err, fault.Invalid) {
			t.Errorf("a read fails at %d: %v", end, err)
		}
	}
	if _, _, err := LocateMember(unreadable{}, 1); !errors.Is(err, syscall.EIO) || errors.Is(err, fault.Damaged) {
		t.Errorf("LocateMember = %v", err)
	}
	if _, _, err := LocateMember(bytes.NewReader(body), 3); !errors.Is(err, fault.Damaged) {
		t.Errorf("past the end, LocateMember = %v", err)
	}
}

func TestStoredTypesAndPrivateQueuesStayReadable(t *testing.T) {
	const stored = "\x15\x00\x00\x04\x00\x00\x0e\x03\x01n7\x18\x01\x03\x19\x01s\x1a\x01p\x1b\x01c"
	want := Header{Priority: 4, Fields: []Field{{"n", "7", TypeInteger}}, SenderID: "s", Private: "p", Publisher: "c"}
	var got Header
	if err := Record(stored).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%+v, %v; it is now written as %q", got, err, encode(t, want, ""))
	}
}

func FuzzGroupReader(f *testing.F) {
	f.Add(groupBody(f), uint8(2))
	f.Fuzz(func(t *testing.T, body []byte, members uint8) {
		if _, err := readGroup(body, int(members)); err != nil && !errors.Is(err, fault.Invalid) {
			t.Fatal(err)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(encode(f, fullHeader, "")))
	f.Add([]byte(encode(f, Header{Size: 2}, "hi")))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h, again Header
		if Record(b).Decode(&h) != nil {
			return
		}
		first := encode(t, h, string(Record(b).Body()))
		if err := first.Decode(&again); err != nil || !bytes.Equal(encode(t, again, string(first.Body())), first) {
			t.Fatalf("%+v was read back as %+v, %v", h, again, err)
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add(AppendEntry(nil, &Entry{Record: Record("r"), Age: time.Hour, Hops: 2, Attempts: 3, Dead: "why", For: "q@n"}))
	f.Fuzz(func(t *testing.T, b []byte) {
		in := binenc.NewReader(b)
		e := ReadEntry(&in)
		if in.Err() != nil {
			return
		}
		in = binenc.NewReader(AppendEntry(nil, &e))
		if again := ReadEntry(&in); e.Age < 0 || !reflect.DeepEqual(again, e) {
			t.Fatalf("%+v was read back as %+v", e, again)
		}
	})
}

func TestAgeAtItsLimitCanStillTravel(t *testing.T) {
	in := binenc.NewReader(AppendEntry(nil, &Entry{Age: MaxDuration + time.Second}))
	if e := ReadEntry(&in); in.Err() != nil || e.Age != MaxDuration {
		t.Fatalf("read the age %s, %v", e.Age, in.Err())
	}
}
