package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as 4096, 64MB or 1GiB.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// The library drops commas, and so would read 1,5GB as 15GB.
	if err != nil || n > math.MaxInt64 || slices.Contains(text, ',') {
		return errors.New("want a size, such as 4096, 64MB or 1.5GiB")
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// Mode is a file's permission bits, written in octal.
type Mode uint32

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mode) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(string(text), "0o"), 8, 9)
	if err != nil {
		return errors.New("want permissions in octal, such as 0660")
	}
	*m = Mode(n)
	return nil
}

// Role says what a user may do.
type Role string

// The roles, each of which allows all that the one before does.
const (
	ReadOnly  Role = "read-only"
	ReadWrite Role = "read-write"
	Operator  Role = "operator"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Role) UnmarshalText(text []byte) error {
	return choose(r, string(text), ReadOnly, ReadWrite, Operator)
}

// LogFormat is the form of a log line.
type LogFormat string

// The log formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *LogFormat) UnmarshalText(text []byte) error {
	return choose(f, string(text), LogText, LogJSON)
}

// choose sets *dst to the choice that text spells, in any letter case.
func choose[T ~string](dst *T, text string, choices ...T) error {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(text), string(choice)) {
			*dst = choice
			return nil
		}
		names[i] = string(choice)
	}
	return fmt.Errorf("want one of %s", strings.Join(names, ", "))
}
