package bridge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/wagglemq/waggle/admin/api"
	"github.com/wagglemq/waggle/engine"
	"github.com/wagglemq/waggle/internal/config"
)

// shareInterval is how stale another node's view of a bridge's counts may be.
const shareInterval = 3 * time.Second

// sharer writes a bridge's state to the cluster's records: a new state at
// once, new counts now and then, and nothing while nothing changes.
type sharer struct {
	engine  *engine.Engine
	last    api.Bridge
	written []byte
	at      time.Time
}

func (s *sharer) share(ctx context.Context, status api.Bridge) {
	if status.State == s.last.State && time.Since(s.at) < shareInterval {
		return
	}
	if status.InFlight == 0 {
		status.LagSeconds = 0 // the reader works it out from Since
	}
	record, _ := json.Marshal(status)
	if string(record) != string(s.written) && putRecord(ctx, s.engine, statusSection, status.Name, record) == nil {
		s.last, s.written, s.at = status, record, time.Now()
	}
}

// status returns the bridge's state, also if it runs elsewhere. e may be nil.
func (r *runner) status(e *engine.Engine) api.Bridge {
	status := r.meter.read()
	if e == nil {
		return status
	}
	if r.standby.Load() {
		var shared api.Bridge
		if json.Unmarshal(e.Records(statusSection)[r.spec.Name], &shared) != nil {
			status.Node = ""
		} else if status = shared; status.State != api.BridgeRunning {
			status.LagSeconds = max(time.Since(status.Since).Seconds(), 0)
		}
	}
	if r.spec.Direction == config.Push {
		queue, _ := e.Queue(status.Queue) // one that does not exist yet holds nothing
		status.Backlog, status.LagSeconds = queue.Depth, 0
		if queue.Depth > queue.Scheduled && !queue.Oldest.IsZero() {
			status.LagSeconds = max(time.Since(queue.Oldest).Seconds(), 0)
		}
	}
	return status
}
