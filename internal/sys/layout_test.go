package sys

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// A layout is one architecture's view of the bindings, as assertions in C.
type layout struct {
	t     *testing.T
	arch  string
	files *token.FileSet
	c     strings.Builder
}

// Import checks the declarations in a binding's abi.go, and in its files for the architecture.
func (l *layout) Import(name string) (*types.Package, error) {
	if name == "structs" {
		file, _ := parser.ParseFile(l.files, "", "package structs; type HostLayout struct{}", 0)
		return new(types.Config).Check(name, l.files, []*ast.File{file}, nil)
	}
	dir := path.Base(name)
	sources, _ := filepath.Glob(dir + "/*_" + l.arch + ".go")
	sources = append(sources, dir+"/abi.go")
	var files []*ast.File
	for _, source := range sources {
		file, err := parser.ParseFile(l.files, source, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	p, err := (&types.Config{Importer: l}).Check(name, l.files, files, nil)
	if err != nil {
		return p, err
	}
	ast.Inspect(files[len(files)-1], func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.ValueSpec:
			if n.Comment == nil {
				l.t.Fatalf("%s has no comment with its name in C", n.Names[0])
			}
			l.assert(strings.TrimSpace(n.Comment.Text()), p.Scope().Lookup(n.Names[0].Name).(*types.Const).Val().String())
		case *ast.TypeSpec:
			if s, ok := p.Scope().Lookup(n.Name.Name).Type().Underlying().(*types.Struct); ok {
				l.assertStruct(s)
			}
		}
		return true
	})
	return p, nil
}

func (l *layout) assert(c, want string) {
	fmt.Fprintf(&l.c, "_Static_assert((%s) == (%s), \"%s is %s in Go\");\n", c, want, c, want)
}

func (l *layout) assertStruct(s *types.Struct) {
	sizes := types.SizesFor("gc", l.arch)
	cName := func(i int) string { return reflect.StructTag(s.Tag(i)).Get("c") }
	name, part, _ := strings.Cut(cName(0), ",")
	size, base := fmt.Sprint(sizes.Sizeof(s)), "0"
	switch part {
	case "head":
		l.assert(fmt.Sprintf("sizeof(struct %s) >= %s", name, size), "1")
	case "tail":
		base = fmt.Sprintf("sizeof(struct %s) - %s", name, size)
	default:
		l.assert(fmt.Sprintf("sizeof(struct %s)", name), size)
	}
	var fields []*types.Var
	for field := range s.Fields() {
		fields = append(fields, field)
	}
	for i, offset := range sizes.Offsetsof(fields) {
		if i > 0 && (cName(i) != "" || fields[i].Name() != "_") {
			l.assert(fmt.Sprintf("offsetof(struct %s, %s)", name, cName(i)), fmt.Sprint(base, " + ", offset))
			l.assert(fmt.Sprintf("sizeof(((struct %s *)0)->%s)", name, cName(i)), fmt.Sprint(sizes.Sizeof(fields[i].Type())))
		}
	}
}

const includes = `#include <stddef.h>
#include <rdma/rdma_cma.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>
`

const gpuIncludes = `#include <stddef.h>
#include <cufile.h>
`

// $CPATH can put another version's headers before the installed ones.
func TestBindingsMatchTheHeaders(t *testing.T) {
	match(t, includes, "librdmacm and libfabric", func(l *layout) {
		l.bind("rdmacm", "ofi")
		l.assert("offsetof(struct ibv_send_wr, wr.rdma.rkey)", "offsetof(struct ibv_send_wr, wr.atomic.compare_add)")
		l.assert("offsetof(struct ibv_send_wr, wr.rdma.remote_addr)", "offsetof(struct ibv_send_wr, wr.atomic.remote_addr)")
	})
}

func TestGPUBindingsMatchTheHeaders(t *testing.T) {
	match(t, gpuIncludes, "CUDA and cuFile, in $CUDA_INCLUDE", func(l *layout) {
		l.bind("cuda", "cufile")
		l.assert("sizeof(CUfileError_t) + offsetof(CUfileError_t, err)", "8")
	})
}

func TestPMIxBindingMatchesTheHeaders(t *testing.T) {
	match(t, "#include <stddef.h>\n#include <pmix.h>\n", "PMIx", func(l *layout) { l.bind("pmix") })
}

func (l *layout) bind(bindings ...string) {
	for _, binding := range bindings {
		assert.Must(l.Import(binding))(l.t)
	}
}

func match(t *testing.T, includes, whose string, describe func(*layout)) {
	for arch, compiler := range map[string]string{"amd64": "x86_64-linux-gnu-gcc", "arm64": "aarch64-linux-gnu-gcc"} {
		t.Run(arch, func(t *testing.T) {
			if arch == runtime.GOARCH {
				compiler = "cc"
			}
			compile := func(c string) ([]byte, error) {
				cmd := exec.Command(compiler, "-fsyntax-only", "-idirafter", "/usr/include", "-I"+cmp.Or(os.Getenv("CUDA_INCLUDE"), "/usr/local/cuda/include"), "-xc", "-")
				pmix, _ := filepath.Glob("/usr/lib/*/pmix2/include") // where Debian has them
				for _, dir := range pmix {
					cmd.Args = append(cmd.Args, "-I"+dir)
				}
				cmd.Stdin = strings.NewReader(includes + c)
				return cmd.CombinedOutput()
			}
			if out, err := compile(""); err != nil {
				testenv.Need(t, compiler+" and the headers of "+whose, fmt.Errorf("%w\n%s", err, out))
			}
			l := &layout{t: t, arch: arch, files: token.NewFileSet()}
			describe(l)
			if out, err := compile(l.c.String()); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}
