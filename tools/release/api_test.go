// Package release holds the exported API and the command's flags to their record in api.txt.
package release

import (
	"bytes"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

const module = "github.com/yonder-rdma/yonder"

var record = flag.Bool("record", false, "write api.txt anew")

// The test also fails if an exported declaration is an alias, or names or embeds anything internal.
func TestTheAPIIsAsRecorded(t *testing.T) {
	lines := append(library(t), commandLine(t)...)
	if *record {
		assert.OK(t, os.WriteFile("api.txt", []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
	text := assert.Must(os.ReadFile("api.txt"))(t)
	recorded := strings.Split(strings.TrimSpace(string(text)), "\n")
	for _, line := range recorded {
		if !slices.Contains(lines, line) {
			t.Errorf("removed or changed, which breaks its users: %s", line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(recorded, line) {
			t.Errorf("not recorded: %s", line)
		}
	}
	if !t.Failed() && !slices.Equal(lines, recorded) {
		t.Error("the order has changed, which breaks the literals of a struct that name no fields")
	}
	if t.Failed() {
		t.Log("if that is meant, record it: go test ./tools/release -record")
	}
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var complaint bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &complaint)
	}
	return string(out)
}

// library describes every package that another module can import.
func library(t *testing.T) (lines []string) {
	var public []string
	for line := range strings.Lines(run(t, "go", "list", "-f", "{{if .GoFiles}}{{.Name}}\t{{.ImportPath}}\t{{.Dir}}{{end}}", module+"/...")) {
		p := strings.Split(strings.TrimSpace(line), "\t")
		_, _ = os.ReadDir(p[2]) // That tells the cache of `go test` that the result depends on the sources.
		if p[0] != "main" && !strings.Contains(p[1], "/internal/") {
			public = append(public, p[1])
		}
	}
	// One call of go list finds the compiled form of them all.
	exports := strings.Split(run(t, "go", append([]string{"list", "-export", "-f", "{{.Export}}"}, public...)...), "\n")
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[slices.Index(public, path)])
	})
	d := describer{t: t}
	for _, path := range public {
		p := assert.Must(compiled.Import(path))(t)
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				d.object(p.Scope().Lookup(name))
			}
		}
	}
	return d.lines
}

// A describer writes one line for each thing that a program can rely on.
type describer struct {
	t     *testing.T
	lines []string
}

var qualified = regexp.MustCompile(`\w[\w.-]*/[\w./-]+`)

func (d *describer) add(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if strings.Contains(line, "/internal/") {
		d.t.Errorf("this names an internal type, which go doc cannot show: %s", line)
	}
	d.lines = append(d.lines, qualified.ReplaceAllStringFunc(line, filepath.Base))
}

func signature(f types.Object) string { return strings.TrimPrefix(f.Type().String(), "func") }

func (d *describer) object(o types.Object) {
	name := o.Pkg().Name() + "." + o.Name()
	switch o := o.(type) {
	case *types.Const:
		d.add("const %s %v = %s", name, o.Type(), o.Val().ExactString())
	case *types.Var:
		d.add("var %s %v", name, o.Type())
	case *types.Func:
		d.add("func %s%s", name, signature(o))
	case *types.TypeName:
		if o.IsAlias() {
			d.t.Errorf("%s is an alias of %v, so go doc shows none of its fields and methods", name, types.Unalias(o.Type()))
		}
		d.namedType(name, o.Type())
	}
}

func (d *describer) namedType(name string, t types.Type) {
	if _, parameters, generic := strings.Cut(t.String(), "["); generic {
		name += "[" + parameters
	}
	if s, isStruct := t.Underlying().(*types.Struct); isStruct {
		d.add("type %s struct", name)
		if types.Comparable(t) {
			d.add("comparable %s", name)
		}
		d.fields(name, s)
	} else {
		d.add("type %s %v", name, t.Underlying())
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if !m.Obj().Exported() {
			continue
		}
		d.checkPublic(name, m.Obj())
		receiver := name
		if types.NewMethodSet(t).Lookup(nil, m.Obj().Name()) == nil {
			receiver = "*" + name
		}
		d.add("func (%s) %s%s", receiver, m.Obj().Name(), signature(m.Obj()))
	}
}

// checkPublic fails the test if a type gets a field or a method from an internal package.
func (d *describer) checkPublic(name string, member types.Object) {
	if from := member.Pkg().Path(); strings.Contains(from, "/internal/") {
		d.t.Errorf("%s.%s is declared in %s, where go doc does not show it", name, member.Name(), from)
	}
}

func (d *describer) fields(name string, s *types.Struct) {
	for i := range s.NumFields() {
		f := s.Field(i)
		tag := ""
		if s.Tag(i) != "" {
			tag = " `" + s.Tag(i) + "`"
		}
		if f.Exported() {
			d.checkPublic(name, f)
			d.add("field %s.%s %v%s", name, f.Name(), f.Type(), tag)
		}
		inner := f.Type().Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		if promoted, ok := inner.(*types.Struct); ok && f.Embedded() {
			d.fields(name, promoted)
		}
	}
}

var (
	usageLine   = regexp.MustCompile(`(?m)^Usage:\n  (.*)`)
	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	flagLine    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--\S+(?: \S+)?)  .*?( \(default [^()]*\))?$`)
)

// commandLine describes each command as its help does: the arguments, and each flag with its value and default.
func commandLine(t *testing.T) (lines []string) {
	program := filepath.Join(t.TempDir(), "yonder")
	run(t, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, module+"/cmd/yonder")
	var describe func(words ...string)
	describe = func(words ...string) {
		help := run(t, program, append(words[1:len(words):len(words)], "--help")...)
		lines = append(lines, "command "+strings.TrimSuffix(usageLine.FindStringSubmatch(help)[1], " [flags]"))
		_, flags, _ := strings.Cut(help, "\nFlags:\n")
		for _, f := range flagLine.FindAllStringSubmatch(flags, -1) {
			if f[1] != "-h, --help" {
				lines = append(lines, "flag "+strings.Join(words, " ")+" "+f[1]+f[2])
			}
		}
		if list := commandList.FindStringSubmatch(help); list != nil {
			for line := range strings.Lines(list[1]) {
				describe(append(slices.Clone(words), strings.Fields(line)[0])...)
			}
		}
	}
	describe("yonder")
	return lines
}
