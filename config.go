package yonder

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Config configures a [Node]. The zero Config works.
type Config struct {
	// Listen is where to accept peers, such as "127.0.0.1:0" or ":7471".
	// If it is empty the node only dials. The host's own name means every interface
	// where it resolves to loopback, as on Debian; [Node.Addr] then has the name.
	Listen string
	// Advertise is what [Node.Addr] returns in place of the listening address.
	// Without a port it gets the listening one.
	Advertise string

	// Key is the secret that peers share: 16 to 4096 random bytes, never a
	// passphrase. If it is nil the key is $YONDER_KEY, or else in the file
	// $YONDER_KEY_FILE, or else in yonder/key under [os.UserConfigDir], which
	// is made on first use. Either may be a folder with a file for each of
	// several keys. Blanks and quotes around a key that is text do not count.
	Key []byte
	// By default TCP is encrypted and authenticated unless it provably stays within one
	// host, and an RDMA adapter carries data in the clear. [Path] says which applies.
	//
	// Encrypt, at either end, leaves only shared memory and encrypted TCP.
	Encrypt bool
	// Plaintext, at both ends, lets data cross any network in the clear, which is faster.
	// Whoever can read or forge packets can then read and change the regions. If neither
	// it nor Encrypt is set, it is taken from $YONDER_PLAINTEXT, which is 1 or 0.
	Plaintext bool

	// Transports are those that may be used, of "shm", "verbs", "fabric" and
	// "tcp". If it is nil they are those in $YONDER_TRANSPORTS, or else all.
	// They are preferred in that order, except that fabric comes before verbs
	// where it is called for, and is otherwise neither tried nor loaded.
	Transports []string
	// Provider names one of libfabric's, such as "efa", "efa-direct", "cxi", "tcp" or
	// "verbs;ofi_rxm". If it is empty it is $YONDER_PROVIDER, or else that of the
	// host's EFA, Slingshot or Omni-Path adapter. Without either, fabric is called
	// for only if Transports has it and not "tcp", and then takes libfabric's "tcp".
	Provider string
	// Devices are the RDMA devices that may be used. If it is nil they are those
	// in $YONDER_DEVICES, or else all. Each may fix what is otherwise found by
	// trial, as in "mlx5_0", "mlx5_0:1" for a port, or "mlx5_0:1/gid=3/mtu=1024".
	// A software device (rxe, siw) cannot encrypt, and is used only if both ends
	// set Devices, list Transports without "tcp", or set Plaintext.
	Devices []string
	// RequireNative makes these operations fail with [ErrNotNative] rather than be emulated.
	RequireNative Access

	// PeerTimeout is the longest that a dead, frozen or cut-off peer goes
	// unnoticed. It is at least 10 ms; 0 means 10 s.
	PeerTimeout time.Duration
	// Spin is how long a wait polls before it sleeps. 0 means 150 µs, or none
	// where polling would use up a CPU quota. A negative one means none.
	Spin time.Duration
	// Stripes is how many TCP connections large transfers to one peer may be spread
	// over, up to 16. They are opened when first needed, and the lower of the two
	// ends' numbers counts. 0 means 4 between hosts, and 1 within one.
	Stripes int
	// MaxPeers limits the peers, dialled and accepted together. 0 means 16384.
	MaxPeers int
	// CountDirect has [Node.Stats] count blocking calls on one word of a peer's on the direct rung too.
	// They are a single load or store, which counting makes several times as slow.
	CountDirect bool
	// Logger hears of peers that come, go and are turned away, of fallbacks and of
	// new keys, never of single operations. If it is nil nothing is logged.
	Logger *slog.Logger
}

// complete checks c, and fills in its defaults.
func (c *Config) complete() (err error) {
	c.PeerTimeout, c.MaxPeers = cmp.Or(c.PeerTimeout, 10*time.Second), cmp.Or(c.MaxPeers, control.DefaultMaxPeers)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.PeerTimeout < control.MinTimeout:
		return fmt.Errorf("a PeerTimeout of %v is under the least, %v", c.PeerTimeout, control.MinTimeout)
	case c.Stripes < 0 || c.Stripes > transport.MaxStripes:
		return fmt.Errorf("the number of Stripes is from 1 to %d, not %d", transport.MaxStripes, c.Stripes)
	case c.Encrypt && c.Plaintext:
		return fmt.Errorf("only one of Encrypt and Plaintext may be set")
	case c.MaxPeers < 0:
		return fmt.Errorf("MaxPeers is negative")
	case c.RequireNative&^access.All != 0:
		return fmt.Errorf("RequireNative has bits other than Read, Write and Atomic")
	}
	// A caller and a worker may both spin. Past a quota, the kernel stops the
	// whole process for the rest of a period.
	if c.Spin == 0 && host.This.CPUQuota() >= float64(min(runtime.NumCPU(), 2)) {
		c.Spin = 150 * time.Microsecond
	}
	c.Spin = max(c.Spin, 0)
	if !c.Encrypt && !c.Plaintext {
		if c.Plaintext, err = switchedOn("YONDER_PLAINTEXT"); err != nil {
			return err
		}
	}
	if c.Provider, err = transport.Provider("Config.Provider", c.Provider); err != nil {
		return err
	}
	c.Transports, err = listedTransports(c.Transports)
	return err
}

// switchedOn reads a variable that is on or off. One that is empty is off.
func switchedOn(variable string) (bool, error) {
	value := os.Getenv(variable)
	switch strings.ToLower(strings.TrimFunc(value, sanitize.Padding)) {
	case "1", "true", "yes", "on":
		return true, nil
	case "", "0", "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("$%s is %.100q, and must be 1 or 0", variable, value)
}

// listedTransports returns nil if the user has left them open.
func listedTransports(given []string) ([]string, error) {
	source, list := "Config.Transports", strings.Join(given, ",")
	if given == nil {
		source, list = "$YONDER_TRANSPORTS", os.Getenv("YONDER_TRANSPORTS")
		if pasted(list) == "" {
			return nil, nil
		}
	}
	names := sanitize.List(list)
	for _, name := range names {
		if !slices.Contains(transport.Names, name) {
			return nil, fmt.Errorf("%s has %q, which is none of %s", source, name, strings.Join(transport.Names, ", "))
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s allows no transport", source)
	}
	return names, nil
}

// pasted returns one word of a user's text without what pasting may have added.
func pasted(s string) string {
	if word, ok := sanitize.Pasted([]byte(s)); ok {
		return word
	}
	return s
}
