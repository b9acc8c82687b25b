package node

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

const defaultPort = "7471"

// hostPort checks an address, and adds the given port if the address has none.
func hostPort(addr, port string) (string, error) {
	addr = sanitize.Word(addr)
	name, given, err := net.SplitHostPort(addr)
	switch {
	case err == nil:
		port = given
	case strings.HasPrefix(addr, "[") && strings.HasSuffix(addr, "]"):
		name = addr[1 : len(addr)-1]
	default:
		name = addr
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || addr != ":"+port && !isHost(name) {
		return "", fmt.Errorf(`"%s" is not an address: it takes the form HOST:PORT or [IPV6]:PORT`, sanitize.Text(addr))
	}
	return net.JoinHostPort(name, port), nil
}

// isHost reports whether name could be a host's name or IP address.
func isHost(name string) bool {
	forbidden := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(" /[]\ufffd", r) }
	// Digits alone are a port without its colon, which C's resolver would take for an IP address.
	if strings.Trim(name, "0123456789") == "" || len(name) > 255 || strings.ContainsFunc(name, forbidden) {
		return false
	}
	ip, _, _ := strings.Cut(name, "%")
	return !strings.Contains(name, ":") || net.ParseIP(ip) != nil
}
