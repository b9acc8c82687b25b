package fabric

import (
	"strconv"
	"testing"

	"github.com/yonder-rdma/yonder/internal/diag"
)

func TestHubsAreLimited(t *testing.T) {
	n := &node{hubs: map[string]*hub{}}
	for i := range maxSources {
		n.hubs["tcp "+strconv.Itoa(i)] = &hub{}
	}
	if _, err := n.hub(&choice{name: "tcp", source: "0"}); err != nil {
		t.Error(err)
	}
	if _, err := n.hub(&choice{name: "tcp", source: "another"}); err == nil || diag.Of(err).ID != "fabric-endpoint-limit" {
		t.Errorf("got %v", err)
	}
}
