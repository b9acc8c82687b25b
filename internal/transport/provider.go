package transport

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

var providerPattern = regexp.MustCompile(`^[a-z][\w-]{0,31}(;\w{1,32}){0,2}$`)

// Provider returns the name of libfabric's provider that was given in source, or else the one in $YONDER_PROVIDER, or "".
func Provider(source, given string) (string, error) {
	if given == "" {
		source, given = "$YONDER_PROVIDER", os.Getenv("YONDER_PROVIDER")
	}
	layers := strings.Split(strings.ToLower(given), ";")
	for i, layer := range layers {
		layers[i] = strings.TrimFunc(layer, func(r rune) bool {
			return sanitize.Padding(r) || r == '\\' || r == '`'
		})
		if layers[i] == "rxm" || layers[i] == "rxd" {
			layers[i] = "ofi_" + layers[i]
		}
	}
	name := strings.Join(layers, ";")
	if name != "" && !providerPattern.MatchString(name) {
		return "", fmt.Errorf("%s: %.100q is not the name of one provider, such as efa or tcp;ofi_rxm", source, given)
	}
	return name, nil
}
