package cluster

import (
	"time"

	"github.com/wagglemq/waggle/engine"
)

// admit lets a node in, or updates its record. The catalog's leader decides, for one at a time: another
// node's copy may lack a name that is taken, and two nodes that return together
// could each count on the other's former replicas.
func (n *Node) admit(from uint32, joiner nodeRecord) (bool, error) {
	k := n.keeper()
	if leader := n.catalogLeader(); leader != n.id && from == joiner.ID {
		return registerMethod.call(n.ctx, n, leader, joiner, defaultCallTimeout)
	} else if k == nil {
		return false, errNotKeeper
	}
	select {
	case n.admitting <- struct{}{}:
		defer func() { <-n.admitting }()
	case <-time.After(defaultCallTimeout):
		return false, errNoCatalog
	}
	if current, _ := n.catalog.awaitBriefly(k.group.Applied()); !current {
		return false, errNoCatalog
	} else if err := n.removeFormerSelf(joiner); err != nil {
		return false, err
	}
	return true, n.register(joiner)
}

// removeFormerSelf makes room for a node that comes back under its name with an empty disk.
func (n *Node) removeFormerSelf(joiner nodeRecord) error {
	l := n.catalog.layout.Load()
	switch former := l.named(joiner.Name); {
	case former == nil || former.ID == joiner.ID:
		return nil
	case n.heardLately(former.ID) || time.Since(n.epoch) < silenceTime:
		return engine.Errorf(engine.InUse, "the cluster has a live node named %s; give this one another name with --node", joiner.Name)
	case n.indispensable(n.ctx, l, former.ID):
		return engine.Errorf(engine.Invalid, "this data directory is new, and without the former data of %s a shard would have no majority; "+
			"start the node with that data, or if it is lost for good, %s", joiner.Name, recoverHint)
	default:
		return n.markRemoved(n.ctx, former.ID)
	}
}

// register writes what a node says of itself, and keeps what the cluster says of it.
func (n *Node) register(node nodeRecord) error {
	return updateRecord(n.ctx, n, sectionNodes, node.ID, func(known *nodeRecord) (*nodeRecord, error) {
		record := node
		if known != nil {
			record.Gone, record.Draining, record.DrainTo, record.Removed = known.Gone, known.Draining, known.DrainTo, known.Removed
		}
		return &record, nil
	})
}
