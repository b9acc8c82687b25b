package transport

import (
	"fmt"
	"slices"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

func FuzzDevices(f *testing.F) {
	f.Add("mlx5_0:1/gid=3/mtu=1024, “rxe0”; a.b : 2 / MTU = 256")
	f.Add("a:0 b/gid=256 c/mtu=1000")
	f.Fuzz(func(t *testing.T, list string) {
		choices, err := parseChoices(list)
		if malformed.Refused(t, err) {
			return
		}
		var plain string
		for _, c := range choices {
			plain += " " + c.Device
			if c.Port != 0 {
				plain += fmt.Sprint(":", c.Port)
			}
			if c.GID != -1 {
				plain += fmt.Sprint("/gid=", c.GID)
			}
			if c.MTU != 0 {
				plain += fmt.Sprint("/mtu=", c.MTU)
			}
			if c.Port > 255 || c.GID > 255 || !slices.Contains([]int{0, 256, 512, 1024, 2048, 4096}, c.MTU) {
				t.Errorf("no adapter has %+v", c)
			}
		}
		if again, err := parseChoices(plain); err != nil || !slices.Equal(again, choices) || len(choices) > maxChoices {
			t.Errorf("%q came back as %v, %v", plain, again, err)
		}
	})
}

func FuzzProvider(f *testing.F) {
	f.Add("efa-direct")
	f.Add(` "TCP \; rxm" `)
	f.Setenv("YONDER_PROVIDER", "")
	f.Fuzz(func(t *testing.T, given string) {
		name, err := Provider("it", given)
		if malformed.Refused(t, err) {
			return
		}
		malformed.Printable(t, name)
		if again, err := Provider("it", name); again != name || err != nil {
			t.Errorf("%q came back as %q, %v", name, again, err)
		}
	})
}
