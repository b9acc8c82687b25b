package yonder

import (
	"errors"
	"fmt"

	"github.com/yonder-rdma/yonder/internal/control/key"
)

// SetKeys replaces the keys that the node accepts and offers, with up to 8 in the
// form of [Config.Key]. Two nodes meet, and stay connected, if they share any.
// So to rotate a key, set the old and the new one everywhere, and then the new one alone.
//
// It returns once the peers that hold none of the keys have been put out, which takes a round trip,
// or a [Config.PeerTimeout] if one does not answer. After an error the keys are as they were.
func (n *Node) SetKeys(keys ...[]byte) error { return n.useKeys(key.Given(keys)) }

// ReloadKeys is SetKeys with those that the environment, the key file or the folder
// of keys has now. It fails on a node that was opened with a [Config.Key].
func (n *Node) ReloadKeys() error {
	if n.keyGiven {
		return errors.New("yonder: set keys: the node's key is from Config.Key, so there is nothing to read again")
	}
	return n.useKeys(key.Reread())
}

func (n *Node) useKeys(ring key.Ring, err error) error {
	if err != nil {
		return fmt.Errorf("yonder: set keys: %w", err)
	}
	n.endpoint.SetKeys(ring)
	n.config.Logger.Warn("the keys have been replaced", "keys", ring.IDs())
	return nil
}
