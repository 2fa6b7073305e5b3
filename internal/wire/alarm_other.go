//go:build !linux

package wire

import "time"

// Alarm is a timer for microseconds.
type Alarm struct{ timer *time.Timer }

// NewAlarm returns an alarm that calls ring, on another goroutine, after each Set.
func NewAlarm(ring func()) (*Alarm, error) { return &Alarm{time.AfterFunc(0, ring)}, nil }

// Set makes the alarm ring after d.
func (a *Alarm) Set(d time.Duration) { a.timer.Reset(d) }

// Close stops the alarm.
func (a *Alarm) Close() { a.timer.Stop() }
