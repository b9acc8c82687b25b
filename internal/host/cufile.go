package host

import (
	"io"
	"os"
	"regexp"
	"strings"
)

// CuFile is the part of cuFile's configuration that decides its path.
type CuFile struct {
	Exists bool // there is a file
	// Each of these names the file or the variable that turns it on, or is "".
	ForceCompat, P2PDMA string
}

var (
	commentOrString = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/`)
	cuFileSwitch    = regexp.MustCompile(`"(force_compat_mode|use_pci_p2pdma)"\s*:\s*true`)
)

// ReadCuFile reads the configuration that cuFile would in this process.
func ReadCuFile() (c CuFile) {
	name := os.Getenv("CUFILE_ENV_PATH_JSON")
	if name == "" {
		name = "/etc/cufile.json"
	}
	var text []byte
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		if f, err := os.Open(name); err == nil {
			defer f.Close()
			text, _ = io.ReadAll(io.LimitReader(f, 1<<20))
			c.Exists = true
		}
	}
	bare := commentOrString.ReplaceAllStringFunc(string(text), func(token string) string {
		if token[0] == '"' {
			return token
		}
		return ""
	})
	where := map[string]*string{"force_compat_mode": &c.ForceCompat, "use_pci_p2pdma": &c.P2PDMA}
	for _, m := range cuFileSwitch.FindAllStringSubmatch(bare, -1) {
		*where[m[1]] = name
	}
	for variable, setting := range map[string]*string{"CUFILE_FORCE_COMPAT_MODE": &c.ForceCompat, "CUFILE_USE_PCIP2PDMA": &c.P2PDMA} {
		if value := strings.ToLower(os.Getenv(variable)); value == "true" || value == "1" {
			*setting = "$" + variable
		}
	}
	return c
}
