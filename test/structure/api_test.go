// Package structure holds the public API and the layers of the packages in place.
package structure

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// daemonParts are the packages that an outside program can import, and must not be able to use.
var daemonParts = []string{"channel", "psbroker", "queue", "transfer", "transfer/inbox", "transfer/outbox"}

// importable returns the module's packages that an outside program can import, by their paths within it.
func importable(t *testing.T) map[string]*types.Package {
	t.Helper()
	files := map[string]string{}
	var paths []string
	for _, line := range goList(t, `{{.ImportPath}} {{.Name}} {{.Export}}`, "-export", "./...") {
		words := strings.SplitN(line, " ", 3)
		files[words[0]] = words[2]
		if path := strings.TrimPrefix(words[0], module); layer(path) >= 0 && words[1] != "main" && !isInternal(words[0]) {
			paths = append(paths, path)
		}
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	packages := map[string]*types.Package{}
	for _, path := range paths {
		p, err := compiled.Import(module + path)
		rig.Must(t, err)
		packages[path] = p
	}
	return packages
}

func isInternal(path string) bool { return strings.Contains(path, "/internal/") }

// surface returns a line for each exported name, field and method of p.
func surface(p *types.Package) (lines []string) {
	short := func(p *types.Package) string { return p.Name() }
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		line := types.ObjectString(object, short)
		switch object := object.(type) {
		case *types.Const:
			line += " = " + object.Val().String()
		case *types.TypeName:
			if fields, ok := object.Type().Underlying().(*types.Struct); ok {
				line = fmt.Sprintf("type %s.%s struct", p.Name(), name)
				for f := range fields.Fields() {
					if f.Exported() {
						lines = append(lines, fmt.Sprintf("%s, %s %s", line, f.Name(), types.TypeString(f.Type(), short)))
					}
				}
			}
			for m := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
				if m.Obj().Exported() {
					lines = append(lines, types.SelectionString(m, short))
				}
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func TestPublicAPI(t *testing.T) {
	t.Parallel()
	var exported []string
	for path, p := range importable(t) {
		if !slices.Contains(daemonParts, path) {
			exported = append(exported, surface(p)...)
		}
	}
	rig.HoldList(t, "../testdata/api.txt", exported)
}

// needsInternal reports whether making a value of a type involves a type that an outside program cannot name.
func needsInternal(of types.Type, seen map[types.Type]bool) bool {
	if seen[of] {
		return false
	}
	seen[of] = true
	var parts []types.Type
	switch of := types.Unalias(of).(type) {
	case *types.Named:
		if p := of.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), module) {
			return isInternal(p.Path()) || needsInternal(of.Underlying(), seen)
		}
	case *types.Pointer:
		parts = append(parts, of.Elem())
	case *types.Signature:
		parts = append(parts, of.Params(), of.Results())
	case *types.Tuple:
		for v := range of.Variables() {
			parts = append(parts, v.Type())
		}
	case *types.Interface:
		for m := range of.Methods() {
			parts = append(parts, m.Type())
		}
	case *types.Struct:
		for f := range of.Fields() {
			if f.Exported() {
				parts = append(parts, f.Type())
			}
		}
	}
	return slices.ContainsFunc(parts, func(part types.Type) bool { return needsInternal(part, seen) })
}

func TestDaemonPartsTakeInternalTypes(t *testing.T) {
	t.Parallel()
	// These only judge their argument, or make something whose every use takes an internal type.
	harmless := []string{"psbroker.IsAddress", "psbroker.Owns", "queue.Temporary", "transfer.NewDownloads"}
	// These need a transaction of an open unit.
	harmless = append(harmless, "queue.CopiesOf", "queue.Streams")
	packages := importable(t)
	for _, path := range daemonParts {
		scope := packages[path].Scope()
		for _, name := range scope.Names() {
			f, ok := scope.Lookup(name).(*types.Func)
			if ok && f.Exported() && !slices.Contains(harmless, path+"."+name) && !needsInternal(f.Signature().Params(), map[types.Type]bool{}) {
				t.Errorf("an outside program can call %s.%s, and it would have to work for ever; give it an internal type", path, name)
			}
		}
	}
}
