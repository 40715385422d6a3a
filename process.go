package waggle

import (
	"errors"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/wagglemq/waggle/internal/config"
	"github.com/wagglemq/waggle/store"
)

// gcPercent trades memory that the limit allows anyway for fewer collections.
// A busy broker allocates hundreds of megabytes a second over a small live heap,
// which Go's default of 100 would collect every few milliseconds.
const gcPercent = 400

// tuneRuntime leaves alone what the operator has set in Go's own variables.
func tuneRuntime(memoryLimit int64) {
	if _, heapLimit := store.Budget(memoryLimit); os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(heapLimit)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

func (b *Broker) startLog() error {
	level := &slog.LevelVar{}
	b.log = b.options.Log
	if options := (&slog.HandlerOptions{Level: level}); b.log == nil && b.config.Current().Log.Format == "json" {
		b.log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	} else if b.log == nil {
		b.log = slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	b.config.OnReloaded(func(result config.Reloaded, err error) {
		switch {
		case err != nil:
			b.log.Error("the configuration was not reloaded", "error", err)
		case len(result.NeedsRestart) > 0:
			b.log.Warn("configuration reloaded; some changes need a restart", "changed", result.Changed, "needs_restart", result.NeedsRestart)
		default:
			b.log.Info("configuration reloaded", "changed", result.Changed)
		}
	})
	return b.follow(func(c *config.Config) (func(), error) {
		if b.options.Log != nil && (c.IsSet("log.level") || c.IsSet("log.format")) {
			return nil, errors.New("log.level and log.format have no effect beside Options.Log: set them on that logger")
		}
		return func() { _ = level.UnmarshalText([]byte(c.Log.Level)) }, nil
	})
}

// follow applies a part of the configuration now, and again in every reload.
func (b *Broker) follow(prepare func(*config.Config) (commit func(), err error)) error {
	commit, err := prepare(b.config.Current())
	if err != nil {
		return err
	}
	commit()
	b.config.OnReload(prepare)
	return nil
}
