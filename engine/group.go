package engine

import "math"

// group is a message group that has an owner. It passes to another consumer
// only when none of its messages is out, so two never work on it at once.
type group struct {
	owner *Consumer
	// out counts its messages that are held or backing off.
	out, backingOff int
	ended           bool
	// heir gets the group once it has ended, in place of whoever comes first.
	heir *Consumer
	// skippedFrom is the first sequence that a scan passed because of this
	// group, and heldUpFrom the first that its owner's did.
	skippedFrom, heldUpFrom uint64
}

// maxGroups bounds the table. Past it, groups with nothing out lose their owner.
const maxGroups = 1 << 16

func (q *queue) groupAllows(c *Consumer, id, seq uint64) bool {
	g := q.groups[id]
	if g == nil || g.owner == c && !g.ended && g.backingOff == 0 {
		return true
	}
	if g.skippedFrom = min(g.skippedFrom, seq); g.owner == c {
		g.heldUpFrom = min(g.heldUpFrom, seq)
	}
	return false
}

func (q *queue) joinGroup(c *Consumer, r *run, i int) {
	var v envelope
	if v.read(r.body.record(i)); v.group == 0 {
		return
	}
	g := q.groups[v.group]
	if g == nil {
		if q.groups == nil {
			q.groups = map[uint64]*group{}
		} else if len(q.groups)%maxGroups == 0 {
			q.freeGroups(func(*group) bool { return true })
		}
		g = q.assignGroup(v.group, c)
	}
	g.out++
	g.ended = g.ended || v.flags&flagGroupEnd != 0
	if r.more().groups == nil {
		r.extra.groups = make([]uint64, len(r.slots))
	}
	r.extra.groups[i] = v.group
}

func (q *queue) assignGroup(id uint64, c *Consumer) *group {
	g := &group{owner: c, skippedFrom: math.MaxUint64, heldUpFrom: math.MaxUint64}
	q.groups[id] = g
	c.groups++
	return g
}

// bequeathGroup passes a group on when its owner refuses one of its messages,
// which no other consumer could get otherwise.
func (q *queue) bequeathGroup(r *run, i int) {
	_, g := q.groupOf(r, i)
	if g == nil {
		return
	}
	for _, c := range q.consumers {
		_, refused := c.refused[r.first+uint64(i)]
		if !refused && c.keepsGroups() && !c.standby && (c.selector == nil || g.owner.selector != nil && c.selector.String() == g.owner.selector.String()) {
			g.ended, g.heir = true, c
			return
		}
	}
}

// standBy notes whether another consumer has the queue exclusively, and so needs c's groups.
func (c *Consumer) standBy(standby bool) {
	if standby && !c.standby && c.groups > 0 {
		c.queue.freeGroups(func(g *group) bool { return g.owner == c })
	}
	c.standby = standby
}

func (q *queue) groupOf(r *run, i int) (uint64, *group) {
	if r.extra == nil || r.extra.groups == nil || r.extra.groups[i] == 0 {
		return 0, nil
	}
	return r.extra.groups[i], q.groups[r.extra.groups[i]]
}

// leaveGroup is called when a message is about to stop being held or backing off.
func (q *queue) leaveGroup(r *run, i int) {
	id, g := q.groupOf(r, i)
	if g == nil {
		return
	}
	r.extra.groups[i] = 0
	if r.slots[i].state == slotBackingOff {
		if g.backingOff--; g.backingOff == 0 && !g.owner.closed {
			g.owner.scan.rewind(g.heldUpFrom)
			g.heldUpFrom = math.MaxUint64
		}
	}
	if g.out--; g.out == 0 && (g.ended || g.owner.closed || g.owner.standby) {
		g.owner.groups--
		delete(q.groups, id)
		q.rewind(g.skippedFrom)
		if heir := g.heir; heir != nil && !heir.closed && !heir.standby {
			q.assignGroup(id, heir)
		}
	}
}

// freeGroups takes the owner from the chosen groups that have nothing out.
func (q *queue) freeGroups(chosen func(*group) bool) {
	from := uint64(math.MaxUint64)
	for id, g := range q.groups {
		if g.out == 0 && chosen(g) {
			g.owner.groups--
			delete(q.groups, id)
			from = min(from, g.skippedFrom)
		}
	}
	q.rewind(from)
}
