package host

import (
	"log/slog"
	"net"
	"os"
	"strings"
)

// Listen listens at addr with the given function, and returns the address for others to dial.
//
// A user who gives this host's own name wants other hosts to connect. But Debian and others resolve that name
// to a loopback address, which does not tell which interface is meant. Listen then listens on all of them, and logs a warning.
func Listen(listen func(network, addr string) (net.Listener, error), addr string, log *slog.Logger) (l net.Listener, dial string, err error) {
	l, err = listen("tcp", addr)
	if err != nil {
		return nil, "", err
	}
	name, port, _ := net.SplitHostPort(addr)
	bound, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP || !bound.IP.IsLoopback() || !isOwnName(name, bound.IP) {
		return l, l.Addr().String(), nil
	}
	l.Close()
	l, err = listen("tcp", ":"+port)
	if err != nil {
		return nil, "", err
	}
	log.Warn("listening on every interface, since the host's name resolves to loopback", "addr", l.Addr().String())
	_, port, _ = net.SplitHostPort(l.Addr().String())
	return l, net.JoinHostPort(name, port), nil
}

// isOwnName reports whether a name, which resolves to the loopback address ip, stands for this host and not for loopback.
func isOwnName(name string, ip net.IP) bool {
	name = strings.ToLower(name)
	address, _, _ := strings.Cut(name, "%")
	if net.ParseIP(address) != nil || strings.Contains(name, "localhost") {
		return false
	}
	own, _ := os.Hostname()
	own, _, _ = strings.Cut(own, ".")
	short, _, _ := strings.Cut(name, ".")
	return strings.EqualFold(short, own) || ip.Equal(net.IPv4(127, 0, 1, 1)) // Debian keeps that one for the host's names.
}
