package web

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/test/rig"
)

func described[A, R any](op admin.Op[A, R]) route {
	return route{pattern: "GET /v1/admin/" + op.Name, query: reflect.TypeFor[A]()}
}

func TestOpenAPIAgreesWithTheRoutes(t *testing.T) {
	var doc struct {
		Paths map[string]map[string]struct {
			Security   []struct{}
			Parameters []struct {
				Ref string `json:"$ref"`
			}
		}
		Components struct {
			Parameters map[string]struct{ Name, In string }
			Schemas    map[string]struct{ Properties map[string]json.RawMessage }
		}
	}
	rig.Must(t, json.Unmarshal(openAPI, &doc))
	same := func(what string, documented []string, of reflect.Type) {
		slices.Sort(documented)
		if real := slices.Sorted(maps.Keys(parameters(of))); !slices.Equal(documented, real) {
			t.Errorf("%s: the document has %v, the code %v", what, documented, real)
		}
	}
	// These are served by the route for any operation, and have a description of their own.
	operations := []route{
		described(admin.ListAudit), described(admin.VerifyAudit), described(admin.Track), described(admin.ListExpected),
	}
	for _, r := range append(new(server).routes(), operations...) {
		method, path, _ := strings.Cut(r.pattern, " ")
		op, ok := doc.Paths[path][strings.ToLower(method)]
		delete(doc.Paths[path], strings.ToLower(method))
		if !ok || r.public != (op.Security != nil) {
			t.Errorf("%s is missing, or differs in needing a login", r.pattern)
		}
		var query []string
		for _, ref := range op.Parameters {
			switch p := doc.Components.Parameters[strings.TrimPrefix(ref.Ref, "#/components/parameters/")]; p.In {
			case "query":
				query = append(query, p.Name)
			case "path":
				path = strings.Replace(path, "{"+p.Name+"}", "", 1)
			}
		}
		if strings.Contains(path, "{") {
			t.Errorf("%s: a part of the path is not described", r.pattern)
		}
		if r.query != nil {
			same(r.pattern, slices.DeleteFunc(query, func(name string) bool { return name == "at" || name == "at_wait" }), r.query)
		}
	}
	for path, left := range doc.Paths {
		for method := range left {
			t.Errorf("no route for %s %s", method, path)
		}
	}
	for name, of := range map[string]reflect.Type{
		"Message": reflect.TypeFor[delivery](), "Member": reflect.TypeFor[member](), "BatchItem": reflect.TypeFor[batchItem](),
		"Refusal": reflect.TypeFor[refusal](), "Confirmation": reflect.TypeFor[confirmation](), "Operation": reflect.TypeFor[operation](),
		"AuditPage": reflect.TypeFor[admin.AuditPage](), "AuditRecord": reflect.TypeFor[admin.AuditRecord](),
		"AuditVerdict": reflect.TypeFor[admin.AuditVerdict](), "AuditFinding": reflect.TypeFor[admin.AuditFinding](),
		"Tracking": reflect.TypeFor[admin.Tracking](), "Destination": reflect.TypeFor[admin.Destination](),
		"ExpectPage": reflect.TypeFor[admin.ExpectPage](), "Expected": reflect.TypeFor[admin.Expected](),
	} {
		same(name, slices.Collect(maps.Keys(doc.Components.Schemas[name].Properties)), of)
	}
}

func FuzzQuery(f *testing.F) {
	for _, seed := range []string{"priority=9&ttl=2d&transient&header=a=b&header=c=%00&retries=0", "from=2h&n=1", "ago_seconds=1e9", "%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, query string) {
		for _, of := range []reflect.Type{reflect.TypeFor[putQuery](), reflect.TypeFor[consumeQuery](), reflect.TypeFor[admin.Rewind]()} {
			if err := bindQuery(query, reflect.New(of).Elem()); err != nil && fault.CodeOf(err) != fault.Invalid {
				t.Error(err)
			}
		}
	})
}

// Whatever is accepted as a group reads back, and each member is where LocateMember says.
func FuzzGroup(f *testing.F) {
	f.Add(`[{"body":"a\u0000","headers":{"k":"v"}},{"file":"d/f","body_base64":"AP8="},{},null]`)
	f.Add(`[{"body":"cut"},`)
	f.Fuzz(func(t *testing.T, array string) {
		var body bytes.Buffer
		group := message.Header{Kind: message.Group}
		if err := writeGroup(&body, strings.NewReader(array), &group); err != nil {
			if fault.CodeOf(err) == fault.Internal {
				t.Error(err)
			}
			return
		}
		if !json.Valid([]byte(array)) {
			t.Error("malformed JSON was accepted")
		}
		members := message.NewGroupReader(&group, bytes.NewReader(body.Bytes()))
		for n := 1; n <= group.Members; n++ {
			_, err := members.Next()
			rig.Must(t, err)
			content, err := io.ReadAll(members)
			rig.Must(t, err)
			h, offset, err := message.LocateMember(bytes.NewReader(body.Bytes()), n)
			if err != nil || !bytes.Equal(body.Bytes()[offset:offset+h.Size], content) {
				t.Errorf("member %d is not at %d: %v", n, offset, err)
			}
		}
	})
}

func TestLeasesOfOneUserAreBoundedInBytes(t *testing.T) {
	var table leases
	table.accountLocked("app").bytes = maxLeasedBytes
	if _, err := table.room("app"); fault.CodeOf(err) != fault.Full {
		t.Errorf("got %v", err)
	}
	if n, err := table.room("other"); n != maxLeases || err != nil {
		t.Errorf("another user has room for %d: %v", n, err)
	}
}
