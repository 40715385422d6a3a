package admin

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/engine"
)

// batchSize bounds the messages that a request takes, or commits, at once.
const batchSize = 256

// drainPatience is how long a drain may give nothing while a shard is unreachable.
const drainPatience = 30 * time.Second

// link is an engine connection with blocking calls, which acts as the caller of a request.
type link struct {
	*engine.Conn
	woken chan struct{}
	// unreachable names the nodes whose shards do not answer.
	unreachable func() []string
}

// connect opens a link. stringProperties marks what it sends as having only strings for properties.
func (c *Call) connect(stringProperties bool) (*link, error) {
	l := &link{woken: make(chan struct{}, 1), unreachable: c.Engine.Unreachable}
	var err error
	l.Conn, err = c.Engine.Connect(engine.ConnOptions{
		Protocol: "http", Remote: c.Request.RemoteAddr, Identity: c.Identity, StringHeaders: stringProperties,
		Wake: func() {
			select {
			case l.woken <- struct{}{}:
			default:
			}
		},
	})
	return l, err
}

// wait blocks until the engine has news.
func (l *link) wait(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	select {
	case <-l.woken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// await returns once op has finished, with the first refusal up to it. It
// cannot be cancelled: what it waits for happens anyway, and must be counted.
func (l *link) await(op engine.Op) (refusal error) {
	l.Flush()
	for {
		finished, failures := l.Progress(nil)
		if len(failures) > 0 && refusal == nil {
			refusal = failures[0].Err
		}
		if finished >= op {
			return refusal
		}
		if err := l.wait(context.Background()); err != nil {
			return err
		}
	}
}

// take waits for deliveries, or for the end of a drain.
func (l *link) take(ctx context.Context, consumer *engine.Consumer) (deliveries []engine.Delivery, drained bool, err error) {
	for {
		l.Pending(nil)
		if deliveries, drained, err = consumer.Take(nil); err != nil || drained || len(deliveries) > 0 {
			return deliveries, drained, err
		}
		if err := l.wait(ctx); err != nil {
			return nil, false, err
		}
	}
}

// takeOrGiveUp is take within a drain. A slice that lent messages to a shard
// shows none until that shard has said what became of them, which may be never.
func (l *link) takeOrGiveUp(ctx context.Context, consumer *engine.Consumer) ([]engine.Delivery, bool, error) {
	for {
		patience, cancel := context.WithTimeout(ctx, drainPatience)
		deliveries, drained, err := l.take(patience, consumer)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return deliveries, drained, err
		} else if missing := l.unreachable(); len(missing) > 0 {
			return nil, false, refuse(api.CodeUnavailable, "the queue gave nothing for %s, and may be waiting for the shard of %s: see `waggle cluster status`",
				drainPatience, strings.Join(missing, ", "))
		}
	}
}

// drain hands visit up to limit messages in small batches, and returns when no more are available.
func (l *link) drain(ctx context.Context, consumer *engine.Consumer, limit int64, visit func([]engine.Delivery) error) error {
	for limit > 0 {
		credit := min(limit, batchSize)
		consumer.Allow(credit, true)
		for credit > 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			deliveries, drained, err := l.takeOrGiveUp(ctx, consumer)
			if err == nil && len(deliveries) > 0 {
				err = visit(deliveries)
			}
			credit -= int64(len(deliveries))
			limit -= int64(len(deliveries))
			if err != nil || (drained && credit > 0) {
				return err
			}
		}
	}
	return nil
}
