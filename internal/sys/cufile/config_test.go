package cufile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// useConfig points cuFile at a file of the test's, and returns its name.
func useConfig(t testing.TB) string {
	name := filepath.Join(t.TempDir(), "cufile.json")
	t.Setenv("CUFILE_ENV_PATH_JSON", name)
	t.Setenv("CUFILE_FORCE_COMPAT_MODE", "")
	t.Setenv("CUFILE_USE_PCIP2PDMA", "")
	return name
}

func readAfterWriting(t *testing.T, name, text string) Config {
	assert.OK(t, os.WriteFile(name, []byte(text), 0o600))
	return ReadConfig()
}

func TestOnlySettingsThatCuFileWouldReadCount(t *testing.T) {
	name := useConfig(t)
	for text, on := range map[string]bool{
		`{"properties": {"use_pci_p2pdma": true}}`:                                                    true,
		"\ufeff{\"properties\": {\r\n\"dir\": \"a//b\", \"use_pci_p2pdma\"\t:\r\ntrue }}":             true,
		"{\"properties\": {\"addresses\": [\"a\",], \"use_pci_p2pdma\": true,}, // caf\xe9\n} // end": true,
		`{"properties": {"use_pci_p2pdma": false, "force_compat_mode": true}}`:                        false,
		"{\"properties\": {// \"use_pci_p2pdma\": true\n}}":                                           false,
		"{\"properties\": {/*\n\"use_pci_p2pdma\": true */}}":                                         false,
		`{"properties": {"use_pci_p2pdma": false}, "block": {"nvme": {"use_pci_p2pdma": true}}}`:      false,
	} {
		if got := readAfterWriting(t, name, text); (got.P2PDMA == name) != on || got.Err != nil {
			t.Errorf("%q: got %+v", text, got)
		}
	}
	t.Setenv("CUFILE_ENV_PATH_JSON", "/dev/zero")
	t.Setenv("CUFILE_USE_PCIP2PDMA", "TRUE")
	if got := ReadConfig(); got.Exists || got.P2PDMA != "$CUFILE_USE_PCIP2PDMA" {
		t.Errorf("got %+v", got)
	}
}

func TestAMalformedConfigurationIsNotTakenForTheDefaults(t *testing.T) {
	name := useConfig(t)
	for text, want := range map[string]string{
		"{\"properties\": {\n\"a\": 1 \"force_compat_mode\": true}}": "line 2",
		`{"properties": {"force_compat_mode": "true"}}`:              "force_compat_mode",
		strings.Repeat("[", maxConfigSize+1):                         "over the limit",
	} {
		assert.ErrorSays(t, readAfterWriting(t, name, text).Err, name, want)
	}
}

// Only a setting itself counts, and nothing in a comment or a string.
func FuzzConfig(f *testing.F) {
	f.Add(`"force_compat_mode": true`, `"use_pci_p2pdma": true // \`, false, false)
	f.Add(`" /*`, `*/ http://a/* "`, true, true)
	name := useConfig(f)
	f.Fuzz(func(t *testing.T, comment, value string, compat, p2pdma bool) {
		if len(comment)+len(value) > maxConfigSize/16 {
			return
		}
		quoted, _ := json.Marshal(value)
		text := fmt.Sprintf("{\"properties\": { // %s\n\"dir\": %s, \"force_compat_mode\" /* %s */ : %t,\n\"log\": %[2]s, \"use_pci_p2pdma\":%[5]t }}",
			strings.ReplaceAll(comment, "\n", " "), quoted, strings.ReplaceAll(comment, "*/", "* /"), compat, p2pdma)
		if got := readAfterWriting(t, name, text); (got.ForceCompat != "") != compat || (got.P2PDMA != "") != p2pdma {
			t.Errorf("got %+v for:\n%s", got, text)
		}
	})
}
