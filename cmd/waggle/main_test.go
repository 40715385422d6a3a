package main

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/testkit"
	"github.com/wagglemq/waggle/interop/broker"
)

const patience = 2 * time.Minute

var eventually = testkit.Poller(patience, 5*time.Millisecond)

// shell runs the real binary in one directory and environment.
type shell struct {
	t     *testing.T
	dir   string
	env   []string
	stdin string
}

func newShell(t *testing.T, env ...string) shell { return shell{t: t, dir: t.TempDir(), env: env} }

func (s shell) with(env ...string) shell {
	s.env = append(s.env[:len(s.env):len(s.env)], env...)
	return s
}

func (s shell) piping(stdin string) shell {
	s.stdin = stdin
	return s
}

func (s shell) command(args ...string) *exec.Cmd {
	binary := broker.Binary(s.t)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdin = s.dir, append(broker.CleanEnv(), s.env...), strings.NewReader(s.stdin)
	return cmd
}

func (s shell) run(args ...string) (stdout, stderr string, code int) {
	var out, problems bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &problems
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	return out.String(), problems.String(), cmd.ProcessState.ExitCode()
}

// ok runs a command that must succeed, and returns its output.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	stdout, stderr, code := s.run(args...)
	if code != 0 {
		s.t.Fatalf("waggle %q exited with %d: %s", args, code, stderr)
	}
	return stdout
}

func (s shell) prints(want string, args ...string) {
	s.t.Helper()
	if got := s.ok(args...); got != want {
		s.t.Errorf("waggle %q printed %q, want %q", args, got, want)
	}
}

// fails runs a command that must end with the code and one line that holds the text.
func (s shell) fails(wantCode int, text string, args ...string) {
	s.t.Helper()
	if _, stderr, code := s.run(args...); code != wantCode || !strings.Contains(stderr, text) || strings.Count(stderr, "\n") != 1 {
		s.t.Errorf("waggle %q exited with %d and %q, want %d and one line with %q", args, code, stderr, wantCode, text)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestMisuse(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	contains(t, s.ok("version"), "waggle ", "go1.")
	s.fails(2, "unknown flag: --nope: see `waggle serve --help`", "serve", "--nope")
	s.fails(2, "--user has no effect", "serve", "--user", "ann")
	s.fails(2, "see `waggle send --help`", "send")
	s.fails(2, `did you mean "check"`, "config", "chekc")
	s.fails(2, `did you mean "serve"`, "sevre")
	s.fails(1, "start a broker with `waggle serve`", "send", "--url", broker.FreeAddress(t), "q", "x")
}
