package cufile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// maxConfigSize limits cufile.json. NVIDIA's own is about 10 KiB.
const maxConfigSize = 256 << 10

// Config is the part of cuFile's configuration that decides whether data goes straight to the GPU.
type Config struct {
	Exists bool // there is a cufile.json
	// ForceCompat and P2PDMA each name the file or the variable that turns the setting on, or are "".
	ForceCompat, P2PDMA string
	// Err says why the file could not be parsed. Its settings are then unknown.
	Err error
}

// ReadConfig reads the configuration that cuFile would use in this process. It does not load the library.
func ReadConfig() Config {
	var config Config
	name := cmp.Or(os.Getenv("CUFILE_ENV_PATH_JSON"), "/etc/cufile.json")
	var file properties
	if f := openRegular(name); f != nil {
		defer f.Close()
		config.Exists = true
		var err error
		if file, err = parseConfig(f); err != nil {
			config.Err = fmt.Errorf("cannot parse %q: %s; correct the file", name, sanitize.Text(err.Error()))
		}
	}
	source := func(variable string, inFile bool) string {
		if value := strings.ToLower(os.Getenv(variable)); value == "true" || value == "1" {
			return "$" + variable
		}
		if inFile {
			return name
		}
		return ""
	}
	config.ForceCompat = source("CUFILE_FORCE_COMPAT_MODE", file.ForceCompat)
	config.P2PDMA = source("CUFILE_USE_PCIP2PDMA", file.P2PDMA)
	return config
}

// openRegular returns nil for anything but a readable regular file, since opening a pipe could block.
func openRegular(name string) *os.File {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, _ := os.Open(name)
	return f
}

// properties is the section "properties" of cufile.json. The sections "fs" and "block" also
// have settings called use_pci_p2pdma, which take effect only together with this one.
type properties struct {
	ForceCompat bool `json:"force_compat_mode"`
	P2PDMA      bool `json:"use_pci_p2pdma"`
}

// parseConfig reads JSON with comments and trailing commas.
func parseConfig(r io.Reader) (properties, error) {
	r = transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(r, maxConfigSize+1))
	if err != nil {
		return properties{}, err
	}
	if len(text) > maxConfigSize {
		return properties{}, fmt.Errorf("it is over the limit of %d bytes", maxConfigSize)
	}
	text, err = hujson.Standardize(append(text, '\n')) // A comment on the last line needs a newline.
	if err != nil {
		return properties{}, err
	}
	var file struct {
		Properties properties `json:"properties"`
	}
	err = json.Unmarshal(text, &file)
	return file.Properties, err
}
