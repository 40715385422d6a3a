// Package cli is the waggle command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/wagglemq/waggle/internal/cli/global"
	"github.com/wagglemq/waggle/internal/cli/operate"
)

// Main runs the command that the process was given and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks for a clean stop; a second one kills.
	context.AfterFunc(ctx, stop)

	err := NewRoot().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "waggle:", err)
	if exit, ok := errors.AsType[*global.ExitError](err); ok {
		return exit.Code
	}
	return 1
}

// NewRoot builds the command tree.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "waggle",
		Short:         "A message broker for AMQP 1.0, JMS, STOMP and WebSocket clients",
		Example:       "  waggle serve\n  waggle send orders 'hello'\n  waggle receive orders",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := global.Register(root)
	root.AddCommand(newServe(flags), newSend(flags), newReceive(flags), newConfig(flags), newUser(flags), newVersion(flags))
	root.AddCommand(newBench(flags))
	root.AddCommand(newBridge(flags), newImport(flags), newJNDI(flags), newReady(flags))
	root.AddCommand(operate.Commands(flags)...)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return &global.ExitError{Code: 2, Err: fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())}
	})
	return root
}
