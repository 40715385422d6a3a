package engine

import (
	"slices"
	"sort"
)

const laneCount = 10

// lane is a queue's messages of one priority, in sequence order. Some of its
// runs are in memory; the others lie in the store, within the cold spans.
// No run in memory lies inside a span.
type lane struct {
	runs []*run
	cold []span
	// exposeFrom is the sequence whose delivery marks the next block as possibly delivered.
	exposeFrom uint64
}

// span is the sequence numbers in [from, to).
type span struct {
	from, to uint64
	arrived  int64 // of its oldest message, or a little earlier
}

func (l *lane) empty() bool { return len(l.runs) == 0 && len(l.cold) == 0 }

// runIndex is the index of the first run in memory that ends after seq.
func (l *lane) runIndex(seq uint64) int {
	return sort.Search(len(l.runs), func(i int) bool { return l.runs[i].end() > seq })
}

func (l *lane) spanIndex(seq uint64) int {
	return sort.Search(len(l.cold), func(i int) bool { return l.cold[i].to > seq })
}

// seek returns what comes first at or after seq: a run, a cold span, or neither.
func (l *lane) seek(seq uint64) (*run, *span) {
	var next *run
	if i := l.runIndex(seq); i < len(l.runs) {
		next = l.runs[i]
	}
	if i := l.spanIndex(seq); i < len(l.cold) && (next == nil || l.cold[i].from < next.first) {
		return nil, &l.cold[i]
	}
	return next, nil
}

// find returns the run that holds seq, or whether the store may have one.
func (l *lane) find(seq uint64) (r *run, cold bool) {
	r, gap := l.seek(seq)
	if r != nil && r.first <= seq {
		return r, false
	}
	return nil, gap != nil && gap.from <= seq
}

// head returns where the lane starts, and when its oldest message arrived.
func (l *lane) head() (seq uint64, arrived int64) {
	if len(l.cold) > 0 && (len(l.runs) == 0 || l.cold[0].from < l.runs[0].first) {
		return l.cold[0].from, l.cold[0].arrived
	}
	return l.runs[0].first, l.runs[0].arrived
}

func (l *lane) remove(r *run) {
	if l.runs[0] == r {
		l.runs[0] = nil
		l.runs = l.runs[1:]
		return
	}
	i := l.runIndex(r.first)
	l.runs = slices.Delete(l.runs, i, i+1)
}

// cool moves the runs that were marked removed into the cold spans, and joins
// spans that no run separates.
func (l *lane) cool() {
	var runs []*run
	var cold []span
	joinable := false
	add := func(s span) {
		if joinable {
			cold[len(cold)-1].to = s.to
		} else {
			cold = append(cold, s)
		}
		joinable = true
	}
	spans := l.cold
	for _, r := range l.runs {
		for ; len(spans) > 0 && spans[0].from < r.first; spans = spans[1:] {
			add(spans[0])
		}
		if r.removed {
			add(span{r.first, r.end(), r.arrived})
		} else {
			runs, joinable = append(runs, r), false
		}
	}
	for _, s := range spans {
		add(s)
	}
	l.runs, l.cold = runs, cold
}

// warm replaces [from, to), which lies in one span, by all the runs that the store had there.
func (l *lane) warm(from, to uint64, runs []*run) {
	i := l.spanIndex(from)
	whole := l.cold[i]
	var rest []span
	if whole.from < from {
		rest = append(rest, span{whole.from, from, whole.arrived})
	}
	if to < whole.to {
		after := span{to, whole.to, whole.arrived}
		if len(runs) > 0 {
			after.arrived = runs[len(runs)-1].arrived
		}
		rest = append(rest, after)
	}
	l.cold = slices.Replace(l.cold, i, i+1, rest...)
	l.runs = slices.Insert(l.runs, l.runIndex(from), runs...)
}
