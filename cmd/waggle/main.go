// Command waggle runs a Waggle broker and talks to one.
package main

import (
	"os"

	"github.com/wagglemq/waggle/internal/cli"
)

func main() { os.Exit(cli.Main()) }
