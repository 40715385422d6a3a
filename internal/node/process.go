package node

import (
	"errors"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/wagglemq/waggle/internal/config"
)

// cgroupMemory returns the memory limit of the process's cgroup, or 0 if it has none.
func cgroupMemory() config.Size {
	const noRealLimit = 1 << 50
	limit, err := memlimit.FromCgroup()
	if err != nil || limit >= noRealLimit {
		return 0
	}
	return config.Size(limit)
}

// tuneRuntime leaves alone what the operator has set in Go's own variables.
func (n *Node) tuneRuntime() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(n.accountant.HeapLimit())
	}
	if os.Getenv("GOMAXPROCS") == "" {
		// A thread that waits for the disk holds its processor for a while. Some thread
		// is nearly always waiting, so the scheduler gets one processor more.
		runtime.SetDefaultGOMAXPROCS()
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(maxGCPercent)
		var pacer sync.WaitGroup
		pacer.Go(func() { paceGarbageCollector(n.stopped, n.accountant.HeapLimit()) })
		n.onClose(func() error { pacer.Wait(); return nil })
	}
}

func (n *Node) startLog() error {
	level := &slog.LevelVar{}
	n.log = n.options.Log
	options := &slog.HandlerOptions{Level: level}
	if n.log == nil && n.config.Current().Log.Format == "json" {
		n.log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	} else if n.log == nil {
		n.log = slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	n.config.OnReloaded(func(result config.Reloaded, err error) {
		switch {
		case err != nil:
			n.log.Error("the configuration was not reloaded", "error", err)
		case len(result.NeedsRestart) > 0:
			n.log.Warn("configuration reloaded; some changes need a restart", "changed", result.Changed, "needs_restart", result.NeedsRestart)
		default:
			n.log.Info("configuration reloaded", "changed", result.Changed)
		}
	})
	return n.applyAndWatch(func(c *config.Config) (func(), error) {
		if n.options.Log != nil && (c.IsSet("log.level") || c.IsSet("log.format")) {
			return nil, errors.New("log.level and log.format have no effect beside Options.Log: set them on that logger")
		}
		return func() { _ = level.UnmarshalText([]byte(c.Log.Level)) }, nil
	})
}

// applyAndWatch applies a part of the configuration now, and again in every reload.
func (n *Node) applyAndWatch(prepare func(*config.Config) (commit func(), err error)) error {
	commit, err := prepare(n.config.Current())
	if err != nil {
		return err
	}
	commit()
	n.config.OnReload(prepare)
	return nil
}
