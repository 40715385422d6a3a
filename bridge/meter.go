package bridge

import (
	"log/slog"
	"sync"
	"time"

	"github.com/wagglemq/waggle/admin/api"
)

// silenceLimit is how long messages may go unconfirmed before a bridge counts as blocked.
const silenceLimit = 5 * time.Second

// meter is a bridge's state and counts, and what it has in flight.
type meter struct {
	log *slog.Logger

	mu             sync.Mutex
	status         api.Bridge
	bytesInFlight  int64
	bytesForwarded int64
	// progress is when the wait for the next confirmation began, and down when the link was lost.
	progress, down time.Time
	rejectLogged   time.Time
}

func (m *meter) setState(state string) {
	if m.status.State != state {
		m.status.State, m.status.Since = state, time.Now()
	}
}

func (m *meter) setError(err error) {
	m.status.LastError, m.status.LastErrorAt = err.Error(), new(time.Now())
}

func (m *meter) update(change func(*api.Bridge)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.status)
}

func (m *meter) enter(state string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if state == api.BridgeRunning {
		if m.status.State == api.BridgeRetrying {
			m.status.Reconnects++
		}
		m.log.Info("bridge connected", "url", m.status.URL)
	}
	m.down = time.Now()
	m.setState(state)
}

// fail logs an error once, however often it recurs.
func (m *meter) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.status.State != api.BridgeRetrying {
		m.down = time.Now()
		m.log.Warn("bridge is down and will retry", "error", err)
	}
	m.setState(api.BridgeRetrying)
	m.setError(err)
}

func (m *meter) block(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setState(api.BridgeBlocked)
	m.setError(err)
}

func (m *meter) hasRoom(window int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.InFlight < int64(window) && m.bytesInFlight < windowBytes
}

func (m *meter) depart(size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.status.InFlight == 0 {
		m.progress = time.Now()
	}
	m.status.InFlight++
	m.bytesInFlight += size
}

// land counts a message as forwarded, or as rejected if there is a reason.
func (m *meter) land(size int64, rejection error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.InFlight--
	m.bytesInFlight -= size
	m.progress = time.Now()
	m.setState(api.BridgeRunning)
	if rejection == nil {
		m.status.Forwarded++
		m.bytesForwarded += size
		return
	}
	m.status.Rejected++
	m.setError(rejection)
	if m.progress.Sub(m.rejectLogged) > 10*time.Second {
		m.rejectLogged = m.progress
		m.log.Warn("bridge's target rejected a message", "reason", rejection, "rejected", m.status.Rejected)
	}
}

func (m *meter) loop() { m.update(func(status *api.Bridge) { status.Looped++ }) }

func (m *meter) resetFlights() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.InFlight, m.bytesInFlight = 0, 0
}

// read returns the state, with the lag as far as the link shows it.
func (m *meter) read() api.Bridge {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := m.status
	switch {
	case status.InFlight > 0:
		waited := time.Since(m.progress)
		status.Backlog, status.LagSeconds = status.InFlight, waited.Seconds()
		if waited > silenceLimit && status.State == api.BridgeRunning {
			status.State, status.Since = api.BridgeBlocked, m.progress
			status.LastError, status.LastErrorAt = "the target gives no credit or confirms nothing: it may be full, or short of memory or disk", &status.Since
		}
	case status.State != api.BridgeRunning:
		status.LagSeconds = time.Since(m.down).Seconds()
	}
	return status
}
