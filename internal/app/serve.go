package app

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/hashfold/hashfold/internal/config"
)

// Options describe a proxy that has a process to itself.
type Options struct {
	// Load reads the settings afresh. Its notes are logged.
	Load func() (c config.Config, notes []string, err error)
	// Reload yields whenever the settings should be read again.
	Reload  <-chan os.Signal
	Log     io.Writer
	Version string
	// CPUProfile, if set, is the file to write one to.
	CPUProfile string
}

// Serve runs a proxy until ctx ends or it fails, and then drains it.
func Serve(ctx context.Context, o Options) error {
	c, notes, err := o.Load()
	if err != nil {
		return err
	}
	var level slog.LevelVar
	level.Set(c.Log.Level)
	log := newLogger(o.Log, c.Log.Format, &level)
	for _, note := range notes {
		log.Warn(note)
	}
	if o.CPUProfile != "" {
		stop, err := profile(o.CPUProfile)
		if err != nil {
			return fmt.Errorf("CPU profile: %w", err)
		}
		defer stop()
	}

	// The live heap is so small that jobs would collect it every few milliseconds.
	// These pages put that off, and are never touched, so they take no memory.
	defer runtime.KeepAlive(make([]byte, 16<<20))

	a, err := Start(ctx, c, log, o.Version)
	if err != nil {
		if ctx.Err() != nil {
			return nil // told to stop while starting
		}
		return err
	}
	defer a.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-a.Failed():
			log.Error("cannot go on", "err", err)
			return err
		case <-o.Reload:
			if c, _, err = o.Load(); err == nil {
				err = a.Reload(c)
			}
			if err != nil {
				log.Error("reload failed, so the old settings stay", "err", err)
				continue
			}
			log.Info("settings reloaded")
			level.Set(c.Log.Level)
		}
	}
}

func newLogger(w io.Writer, format config.LogFormat, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == config.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

func profile(path string) (stop func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		file.Close()
		return nil, err
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, nil
}
