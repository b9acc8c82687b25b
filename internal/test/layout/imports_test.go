package layout

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

// The table of packages in the docs is the layout, so that neither can drift from the other.
func TestImportsPointDownTheLayout(t *testing.T) {
	const module = "github.com/yonder-rdma/yonder"
	t.Chdir("../../..")
	page, err := os.ReadFile("docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Package | Job |\n| --- | --- |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]int{}
	for row, line := range strings.Split(table, "\n") {
		beside := "."
		for _, name := range regexp.MustCompile("`[^`]+`|the root").FindAllString(strings.Split(line, "|")[1], -1) {
			// A bare name lies beside the last that has a folder.
			if name = strings.Trim(name, "`"); strings.Contains(name, "/") {
				beside = path.Dir(name)
			} else if name == "the root" {
				name = "."
			} else if _, err := os.Stat(name); err != nil {
				name = path.Join(beside, name)
			}
			if _, err := os.Stat(name); err != nil {
				t.Errorf("the layout has %s: %v", name, err)
			}
			rows[path.Join(module, name)] = row
		}
	}
	rowOf := func(pkg string) int {
		for p := pkg; p != module || p == pkg; p = path.Dir(p) {
			if row, ok := rows[p]; ok {
				return row
			}
		}
		t.Errorf("the layout lacks %s", pkg)
		return 0
	}
	listed, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listed)) {
		words := strings.Fields(line)
		row := rowOf(words[0])
		for _, imported := range words[1:] {
			if strings.HasPrefix(imported, module) && rowOf(imported) < row {
				t.Errorf("%s imports %s, which is above it", words[0], imported)
			}
		}
	}
}
