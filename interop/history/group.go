package history

import "fmt"

// InGroup records that the delivered message belongs to a message group.
func (d *Delivery) InGroup(group string) {
	h := d.receiver.history
	h.mu.Lock()
	defer h.mu.Unlock()
	k := key{d.receiver.queue, group}
	h.groups[k] = append(h.groups[k], d)
}

// checkGroup looks for a delivery made while another receiver held the group. A
// receiver on a node that is cut off cannot know that it has lost the group, so
// it counts as a holder only if its acknowledgement was still confirmed.
func (r *Report) checkGroup(group string, deliveries []*Delivery) {
	for _, held := range deliveries {
		if !held.acked(confirmed) {
			continue
		}
		for _, other := range deliveries {
			meanwhile := other.receiver != held.receiver && held.seen < other.seen && other.seen < held.released
			if meanwhile && (other.acked(confirmed) || held.precedes(other)) {
				r.add(Shared, other.message.key, fmt.Sprintf("went to a second consumer of group %s while the first held message %s", group, held.message.id))
			}
		}
	}
}
