package main

import (
	"runtime/debug"
	"testing"
)

// tools/release/test builds the command in each of these ways.
func TestTheCommitComesFromTheRepositoryOrElseFromTheVersion(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	checkout := []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: commit}}
	for _, c := range []struct {
		version  string
		settings []debug.BuildSetting
		want     string
	}{
		{"v1.2.3", checkout, "v1.2.3 " + commit},
		{"v0.0.0-20260102030405-0123456789ab+dirty", checkout, "v0.0.0-20260102030405-0123456789ab+dirty " + commit},
		{"v0.0.0-20260102030405-0123456789ab", nil, "v0.0.0-20260102030405-0123456789ab 0123456789ab"},
		{"v1.2.4-0.20260102030405-0123456789ab", nil, "v1.2.4-0.20260102030405-0123456789ab 0123456789ab"},
		{"v1.2.3-0123456789ab", nil, "v1.2.3-0123456789ab "},
		{"", nil, "(devel) "},
	} {
		b := buildOf(&debug.BuildInfo{Main: debug.Module{Version: c.version}, Settings: c.settings})
		if got := b.Version + " " + b.Commit; got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
