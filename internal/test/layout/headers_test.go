// Package layout checks the rules of the source tree that no linter knows.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// A statement in the header of an if or a switch is easy to miss. So it may only set what the condition uses.
func TestHeadersHoldOnlyWhatTheirConditionNeeds(t *testing.T) {
	files := token.NewFileSet()
	assert.OK(t, filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file := assert.Must(parser.ParseFile(files, path, nil, parser.SkipObjectResolution))(t)
		for node := range ast.Preorder(file) {
			if statement, conditions := header(node); statement != nil && !setsOneOf(statement, conditions) {
				t.Errorf("%s: the condition does not need this statement", files.Position(statement.Pos()))
			}
		}
		return nil
	}))
}

// header returns the statement in the header of an if or a switch, and the conditions that follow it.
func header(node ast.Node) (statement ast.Stmt, conditions []ast.Expr) {
	switch s := node.(type) {
	case *ast.IfStmt:
		for branch := s; branch != nil; branch, _ = branch.Else.(*ast.IfStmt) {
			conditions = append(conditions, branch.Cond)
		}
		return s.Init, conditions
	case *ast.SwitchStmt:
		if s.Tag != nil {
			conditions = append(conditions, s.Tag)
		}
		for _, clause := range s.Body.List {
			conditions = append(conditions, clause.(*ast.CaseClause).List...)
		}
		return s.Init, conditions
	}
	return nil, nil
}

// setsOneOf reports whether a statement is an assignment, of which the conditions use every value, or one result of each call.
func setsOneOf(statement ast.Stmt, conditions []ast.Expr) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	if !ok {
		return false
	}
	used := map[string]bool{}
	for _, condition := range conditions {
		for node := range ast.Preorder(condition) {
			if expr, ok := node.(ast.Expr); ok {
				used[types.ExprString(expr)] = true
			}
		}
	}
	needed := 0
	for _, target := range assignment.Lhs {
		if used[types.ExprString(target)] {
			needed++
		}
	}
	return needed >= len(assignment.Rhs)
}
