package amqp

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestUnsettledAgreesWithAPlainList(t *testing.T) {
	random, link := rand.New(rand.NewPCG(1, 2)), new(outbound)
	var table unsettled
	var want []int64
	next := int64(math.MaxUint32 - 1000)
	for step := range 20_000 {
		if random.IntN(3) > 0 {
			next += 1 + int64(random.IntN(10)/9) // presettled deliveries leave gaps
			table.add(held{number: next, link: link})
			want = append(want, next)
			continue
		}
		first := next + 5 - int64(random.IntN(60))
		last := first + int64(random.IntN(8))
		var got, inRange []int64
		entries := table.between(first, last)
		for i := range entries {
			if entries[i].link != nil {
				got = append(got, entries[i].number)
				table.remove(&entries[i])
			}
		}
		want = slices.DeleteFunc(want, func(number int64) bool {
			if first <= number && number <= last {
				inRange = append(inRange, number)
			}
			return first <= number && number <= last
		})
		if !slices.Equal(got, inRange) || table.live != len(want) {
			t.Fatalf("step %d: %d to %d gave %v, want %v", step, first, last, got, inRange)
		}
		if step%100 == 0 {
			table.trim()
		}
	}
}

func TestOneOldDeliveryDoesNotGrowTheTable(t *testing.T) {
	var table unsettled
	link := new(outbound)
	for number := range int64(100_000) {
		table.add(held{number: number, link: link})
		if old := number - 10; old > 0 {
			table.remove(&table.between(old, old)[0])
		}
	}
	if cap(table.entries) > 64 || table.between(0, 0)[0].link == nil {
		t.Errorf("%d live entries take %d places", table.live, cap(table.entries))
	}
}

// 2.6.7: counters are serial numbers.
func TestRemainingWraps(t *testing.T) {
	for _, c := range [][4]uint32{
		{math.MaxUint32 - 1, 10, 3, 5}, {0, 2, 5, 0}, {5, math.MaxUint32, 6, math.MaxUint32 - 1}, {7, math.MaxUint32, 5, math.MaxUint32},
	} {
		if got := remaining(c[0], c[1], c[2]); got != c[3] {
			t.Errorf("remaining%v = %d", c, got)
		}
	}
}
