package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// The script runs in namespaces of its own, where 192.0.2.1 stands for the address that other hosts use.
func TestAServerAtItsHostsNameIsReachedFromOutside(t *testing.T) {
	t.Setenv("YONDER_KEY", aKey)
	t.Setenv("YONDER_TRANSPORTS", "tcp")
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	isolated := func(script string) (string, error) {
		c := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "bash", "-ec", script)
		c.Dir = t.TempDir()
		out, err := c.CombinedOutput()
		return string(out), err
	}
	if out, err := isolated("ip link set lo up"); err != nil && os.Getenv("CI") == "" {
		t.Skipf("it takes namespaces and ip: %v: %s", err, out)
	}
	out, err := isolated(`
		ip link set lo up
		ip address add 192.0.2.1/32 dev lo
		hostname node2
		printf '127.0.0.1 localhost app.test node2.example\n127.0.1.1 node2 alias\n' >hosts
		mount --bind hosts /etc/hosts
		port=7000
		for name in node2 NODE2.example alias localhost app.test 127.0.1.1; do
			port=$((port + 2))
			mkfifo $port
			yonder serve --listen $name:$port --metrics $name:$((port + 1)) --mem m=8 >$port &
			{ read -r banner; read -r _; } <$port
			peers=no scrapers=no
			yonder cp 192.0.2.1:$port/m copy >/dev/null 2>&1 && peers=yes
			(: <>/dev/tcp/192.0.2.1/$((port + 1))) 2>/dev/null && scrapers=yes
			echo "$banner $peers $scrapers"
		done`)
	for _, want := range []string{
		"node2:7002 yes yes", "NODE2.example:7004 yes yes", "alias:7006 yes yes",
		"127.0.0.1:7008 no no", "127.0.0.1:7010 no no", "127.0.1.1:7012 no no",
	} {
		if err != nil || !strings.Contains(out, listening+want+"\n") {
			t.Fatalf("want %q, and got %v:\n%s", want, err, out)
		}
	}
	if warnings := strings.Count(out, "listening on every interface"); warnings != 6 {
		t.Errorf("%d of the 6 ports on every interface were announced:\n%s", warnings, out)
	}
}
