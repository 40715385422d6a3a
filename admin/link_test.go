package admin

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/engine/enginetest"
)

func TestASilentQueueIsGivenUpOnlyWhileAShardIsUnreachable(t *testing.T) {
	e := enginetest.Start(t, enginetest.Options{})
	conn, err := e.Connect(engine.ConnOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	silent, err := conn.Consume(engine.ConsumerOptions{Address: queueAddress("orders")})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		var missing []string
		l := &link{Conn: conn, woken: make(chan struct{}), unreachable: func() []string { return missing }}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, _, err := l.takeOrGiveUp(ctx, silent); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with every shard in reach: %v", err)
		}
		missing = []string{"node3"}
		if _, _, err := l.takeOrGiveUp(t.Context(), silent); err == nil || !strings.Contains(err.Error(), "the shard of node3") {
			t.Errorf("with a shard out of reach: %v", err)
		}
	})
}
