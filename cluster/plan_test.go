package cluster

import "testing"

// Gossip takes seconds to give a node up, so a new shard can be planned onto one that has just died.
func TestANewShardDoesNotWaitForADeadNode(t *testing.T) {
	l := &layout{nodes: map[uint32]*nodeRecord{}, shards: map[uint64]*shardRecord{}}
	for id := uint32(1); id <= 4; id++ {
		shard := &shardRecord{ID: uint64(10 + id), Host: id, Owned: true, Ready: id < 4}
		for _, node := range map[bool][]uint32{true: {1, 2, 3}, false: {4, 1, 2}}[shard.Ready] {
			shard.add(node)
		}
		l.nodes[id], l.shards[shard.ID] = &nodeRecord{ID: id, Name: recordName(id), Shard: shard.ID}, shard
	}
	next := planShards(l, map[uint32]bool{2: true, 3: true, 4: true})
	if next == nil || next.after.ID != 14 || memberOn(1, next.after.Members) != 0 || memberOn(3, next.after.Members) == 0 {
		t.Fatalf("the plan is %+v", next)
	}
}
