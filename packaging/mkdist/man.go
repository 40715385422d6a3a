package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type manPage struct{ name, text string }

// manPages writes a page for cmd and for each command below it, from their help texts.
func manPages(cmd *cobra.Command, version string, date time.Time) []manPage {
	var page strings.Builder
	name := manName(cmd)
	fmt.Fprintf(&page, ".TH %s 1 %s \"Waggle %s\" \"Waggle manual\"\n.ad l\n.nh\n", strings.ToUpper(name), date.Format(time.DateOnly), version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n", roff(name), roff(cmd.Short))
	synopsis := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		synopsis = cmd.CommandPath() + " COMMAND [flags]"
	}
	fmt.Fprintf(&page, ".SH SYNOPSIS\n.B %s\n.SH DESCRIPTION\n", roff(synopsis))
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), "\n\n") {
		fmt.Fprintf(&page, ".PP\n%s\n", roff(paragraph))
	}

	var below []manPage
	for _, child := range cmd.Commands() {
		if !child.IsAvailableCommand() {
			continue
		}
		if len(below) == 0 {
			page.WriteString(".SH COMMANDS\n")
		}
		fmt.Fprintf(&page, ".TP\n.BR %s (1)\n%s\n", roff(manName(child)), roff(child.Short))
		below = append(below, manPages(child, version, date)...)
	}
	writeFlags(&page, "OPTIONS", cmd.NonInheritedFlags())
	writeFlags(&page, "COMMON OPTIONS", cmd.InheritedFlags())
	if cmd.Example != "" {
		fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(cmd.Example))
	}
	if cmd.HasParent() {
		fmt.Fprintf(&page, ".SH SEE ALSO\n.BR %s (1)\n", roff(manName(cmd.Parent())))
	}
	return append(below, manPage{name, page.String()})
}

func manName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func writeFlags(page *strings.Builder, heading string, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	fmt.Fprintf(page, ".SH %s\n", heading)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		spelling := "--" + flag.Name
		if flag.Shorthand != "" {
			spelling = "-" + flag.Shorthand + ", " + spelling
		}
		value, usage := pflag.UnquoteUsage(flag)
		switch flag.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default " + flag.DefValue + ")"
		}
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(spelling), roff(value), roff(usage))
	})
}

// roff escapes text so that it prints as written and commands can be pasted.
func roff(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '-':
			out.WriteString(`\-`)
		case r == '\\':
			out.WriteString(`\e`)
		case r == '\'':
			out.WriteString(`\(aq`)
		case r == '"':
			out.WriteString(`\(dq`)
		case r == '`':
			out.WriteString(`\(ga`)
		case r == '.' && (out.Len() == 0 || strings.HasSuffix(out.String(), "\n")):
			out.WriteString(`\&.`)
		case r > '~':
			fmt.Fprintf(&out, `\[u%04X]`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
