package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Path names a file. A relative one in a configuration file starts at that file's directory.
type Path string

// Secret is text that is never printed. It is written as the text itself, as
// {env: NAME} or as {file: PATH}.
type Secret struct {
	// value is behind a pointer so that no formatting verb can reach it.
	value     *string
	env, file string
	// shown lets [Marshal] print the value.
	shown bool
}

const hidden = "(hidden)"

// HiddenSecret is the text that [Document] shows in place of a secret.
const HiddenSecret = hidden

// NewSecret wraps text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{value: &text}
}

// SecretFromEnv makes a secret that [Marshal] prints as {env: name}.
func SecretFromEnv(name string) Secret { return Secret{env: name} }

// ShownHash wraps a password hash that [Marshal] prints, for a file that is being generated.
func ShownHash(hash string) Secret { return Secret{value: &hash, shown: true} }

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

// String says where the secret comes from, and no more.
func (s Secret) String() string {
	switch {
	case s.env != "":
		return "(hidden, from $" + s.env + ")"
	case s.file != "":
		return "(hidden, from " + s.file + ")"
	case s.value != nil:
		return hidden
	}
	return ""
}

// Size is a number of bytes. As in the JVM and Docker, 1MB and 1MiB both mean 2²⁰.
type Size int64

var sizeForm = regexp.MustCompile(`^(\d[\d_]*(?:\.\d+)?)[\s\pZ]*(?:([kmgt])i?)?(?:b|bytes?)?$`)

// ParseSize reads sizes such as 512MiB, 512 MB, 1.5g and 4096.
func ParseSize(text string) (Size, error) {
	parts := sizeForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, badNumber(text, "a size: write one like 512MiB")
	}
	number, _ := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
	if parts[2] != "" {
		number = math.Ldexp(number, 10*(1+strings.Index("kmgt", parts[2])))
	} else if strings.Contains(parts[1], ".") {
		return 0, fmt.Errorf("%s is ambiguous: give a unit, as in %sMiB, or a whole number of bytes", text, parts[1])
	}
	if number >= 1<<53 {
		return 0, fmt.Errorf("%s is too large", text)
	}
	return Size(number), nil
}

func (s Size) String() string {
	for i, unit := range []string{"TiB", "GiB", "MiB", "KiB"} {
		if step := Size(1) << (10 * (4 - i)); s >= step && s%step == 0 {
			return strconv.FormatInt(int64(s/step), 10) + unit
		}
	}
	if s == 0 {
		return "0"
	}
	return strconv.FormatInt(int64(s), 10) + "B"
}

const day = 24 * time.Hour

// durationPart is compiled at its first use, because its Unicode classes would slow every start.
var durationPart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d[\d_]*(?:\.\d+)?)[\s\pZ]*(\pL*)[\s\pZ]*`)
})

func durationUnit(name string) time.Duration {
	switch strings.ToLower(name) {
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}

// ParseDuration reads durations such as 250ms, 1h30m, 5 min and 7 days.
func ParseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	var total float64
	for rest := text; ; {
		parts := durationPart().FindStringSubmatch(rest)
		if parts == nil {
			return 0, badNumber(text, "a duration: write one like 250ms, 30s, 5m, 2h or 7d")
		}
		rest = rest[len(parts[0]):]
		unit := durationUnit(parts[2])
		switch {
		case parts[2] == "" && rest == "":
			return 0, fmt.Errorf("%s is ambiguous without a unit: write %[1]sms or %[1]ss", text)
		case parts[2] == "M":
			return 0, fmt.Errorf("%s is ambiguous: write m for minutes, or use d for days", text)
		case unit == 0:
			return 0, badNumber(text, "a duration: the units are ms, s, m, h and d")
		}
		number, _ := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
		total += number * float64(unit/time.Millisecond)
		if total > float64(100*365*day/time.Millisecond) {
			return 0, fmt.Errorf("%s is over a hundred years", text)
		}
		if rest == "" {
			if total > 0 && total < 1 {
				return 0, fmt.Errorf("%s is shorter than the broker's clock tick: write 0 or at least 1ms", text)
			}
			return time.Duration(math.Round(total)) * time.Millisecond, nil
		}
	}
}

func formatDuration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	for _, name := range []string{"d", "h", "m", "s"} {
		if unit := durationUnit(name); d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + name
		}
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on", "1":
		return true, nil
	case "false", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func parseInt(text string) (int64, error) {
	number, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s is too large", text)
	case err != nil:
		return 0, badNumber(text, "a whole number")
	case len(text) > 1 && text[0] == '0' && number > 7:
		return 0, fmt.Errorf("%s is ambiguous, as YAML may read it as octal: leave out the leading zero", text)
	}
	return number, nil
}

func parseFloat(text string) (float64, error) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, badNumber(text, "a number")
	}
	return number, nil
}

func badNumber(text, wanted string) error {
	if strings.Contains(text, ",") {
		return fmt.Errorf("%q is ambiguous, as a comma may mark thousands or decimals: write 10000, 10_000 or 1.5", text)
	}
	return fmt.Errorf("%q is not %s", text, wanted)
}
