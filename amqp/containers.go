package amqp

// fifo is a queue whose memory follows its length.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int  { return len(f.items) - f.head }
func (f *fifo[T]) front() *T { return &f.items[f.head] }

// back returns nil if the queue is empty.
func (f *fifo[T]) back() *T {
	if f.len() == 0 {
		return nil
	}
	return &f.items[len(f.items)-1]
}

func (f *fifo[T]) push(item T) {
	if len(f.items) == cap(f.items) && f.head >= f.len() {
		n := copy(f.items, f.items[f.head:])
		clear(f.items[n:])
		f.items, f.head = f.items[:n], 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() T {
	var zero T
	item := f.items[f.head]
	f.items[f.head] = zero
	f.head++
	return item
}

func (f *fifo[T]) trim() {
	if f.len() == 0 {
		*f = fifo[T]{}
	}
}

// numbers hands out our channels or handles. They are not simply the client's,
// because it may reuse one while our reply to its end or detach is still waiting.
type numbers map[uint32]struct{}

// take returns preferred if that is free, and otherwise the lowest free number up to last.
func (n *numbers) take(preferred, last uint32) (uint32, bool) {
	if uint64(len(*n)) > uint64(last) {
		return 0, false
	}
	if *n == nil {
		*n = numbers{}
	}
	number := preferred
	if number > last || n.has(number) {
		for number = 0; n.has(number); number++ {
		}
	}
	(*n)[number] = struct{}{}
	return number, true
}

func (n *numbers) has(number uint32) bool {
	_, taken := (*n)[number]
	return taken
}
