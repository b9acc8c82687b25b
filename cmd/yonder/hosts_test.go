package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/long"
)

// twoHosts serves in one network namespace and runs its arguments in another, across a veth pair. All ends with the script.
const twoHosts = `
mount -t tmpfs none /run
ip netns add far
ip link add wire type veth peer name wire netns far
ip address add 192.0.2.1/24 dev wire
ip link set wire up
ip -n far address add 192.0.2.2/24 dev wire
ip -n far link set wire up
read -r _ < <(nsenter --net=/run/netns/far yonder serve --listen 192.0.2.2:7471 $SERVE)
"$@" 192.0.2.2:7471`

func TestBetweenTwoHostsTCPIsEncryptedUnlessBothAskForPlaintext(t *testing.T) {
	long.Only(t)
	isolated := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "unshare", append([]string{"--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"}, args...)...)
	}
	if out, err := isolated("ip", "link", "add", "type", "veth").CombinedOutput(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI must have namespaces: %v: %s", err, out)
		}
		t.Skipf("there are no namespaces: %v: %s", err, out)
	}
	t.Setenv("YONDER_KEY", aKey)
	t.Setenv("YONDER_DEVICES", "absent")
	const bench = "bench --verify --samples 1 --sample-time 1ms --workload fadd,add-rate,get4k-rate,put1m,get1m"
	for _, c := range []struct{ serve, command, want string }{
		{"", "check", `^By default: .* over tcp, encrypted, (?s:.*)\ntcp, encrypted +file .* ok\n`},
		{"", bench, `(?m)^a region .* over tcp, encrypted, (?s:.*)^get1m `},
		{"", "check --plaintext", `^By default: .* over tcp, encrypted, (?s:.*)plaintext refused: plaintext-one-sided`},
		{"--plaintext", "check --plaintext", `^By default: .* over tcp, emulated, (?s:.*)\ntcp +file .* ok\ntcp, encrypted +alloc .* ok\n`},
	} {
		t.Setenv("SERVE", c.serve)
		out, err := isolated(append([]string{"bash", "-ec", twoHosts, "script", "yonder"}, strings.Fields(c.command)...)...).CombinedOutput()
		if err != nil || !regexp.MustCompile(c.want).Match(out) {
			t.Errorf("%s, against serve %s: %v, and the output lacks %s:\n%s", c.command, c.serve, err, c.want, out)
		}
	}
}
