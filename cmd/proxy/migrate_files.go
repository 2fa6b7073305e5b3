package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
	"github.com/hashfold/hashfold/dualwrite/pipe"
	"github.com/hashfold/hashfold/dualwrite/verify"
	"github.com/hashfold/hashfold/internal/clock"
	"github.com/hashfold/hashfold/internal/operator"
)

// overruled says which values were replaced, and where they are now.
type overruled struct {
	Count int    `json:"count"`
	File  string `json:"file"`
}

// overrule mends each of a rule's conflicts, once its losing value is on disk.
// It makes no file, and returns nil, if there are none.
func overrule(c *console, rule dualwrite.Rule, winner verify.Side, path string, rate int) (*overruled, error) {
	var (
		done *overruled
		file *pipe.File
	)
	for request := (migration.ConflictsRequest{Rule: rule, Limit: rate}); !request.From.Done; {
		began := time.Now()
		found, err := call[verify.Found](c, migration.VerbConflicts, request)
		if err != nil {
			return done, err
		}
		if request.From = found.Next; rate > 0 && !found.Next.Done {
			clock.Sleep(c.ctx, time.Duration(found.Keys)*time.Second/time.Duration(rate)-time.Since(began))
		}
		if len(found.Conflicts) == 0 {
			continue
		}
		if file == nil {
			done = &overruled{File: cmp.Or(path, began.Format("hashfold-overruled-20060102-150405.000.resp"))}
			if file, err = pipe.Create(done.File, rule.DB); err != nil {
				return nil, operator.Refuse("the values to be overruled cannot be saved: "+err.Error(), "name a new file with --save-to")
			}
			defer file.Close()
			if !c.json {
				fmt.Fprintln(c.errOut, "Saving overruled values to", done.File)
			}
		}
		var losers []byte
		for _, conflict := range found.Conflicts {
			losers = conflict.AppendLoser(losers, winner)
		}
		if err := file.Save(losers); err != nil {
			return done, err
		}
		mended, err := call[migration.Overruled](c, migration.VerbOverrule,
			migration.OverruleRequest{Rule: rule, Winner: winner, Conflicts: found.Conflicts})
		if done.Count += mended.Count; err != nil {
			return done, err
		}
	}
	return done, nil
}

// exportRule writes a rollback file, which has its name only once it is whole.
// With dryRun it only counts.
func exportRule(c *console, target migration.Target, path string, dryRun bool) error {
	switch old, err := os.Stat(path); {
	case err == nil && !old.Mode().IsRegular():
		return usagef("--to-file: %s is not a regular file", path)
	case err == nil && old.Size() > 0 && !dryRun:
		if err := c.confirm(path + " exists, and will be replaced."); err != nil {
			return err
		}
	}
	result := struct {
		File   string `json:"file"`
		Keys   int64  `json:"keys"`
		DryRun bool   `json:"dry_run,omitempty"`
	}{File: path, DryRun: dryRun}
	var file *pipe.File
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	for request := (migration.ExportRequest{Target: target}); !request.From.Done; {
		part, err := call[migration.Exported](c, migration.VerbExport, request)
		if err != nil {
			return err
		}
		if request.From, result.Keys = part.Next, result.Keys+int64(part.Keys); dryRun {
			continue
		}
		if file == nil {
			if file, err = pipe.Create(partial, part.DB); err != nil {
				return err
			}
			defer os.Remove(partial)
			defer file.Close()
		}
		if err := file.Save(part.Commands); err != nil {
			return err
		}
	}
	if dryRun {
		return c.show(result, func() { c.printf("Dry run: %s would set %s strings.\n", path, humanize.Comma(result.Keys)) })
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return c.show(result, func() {
		c.printf("Wrote %s strings to %s. Nothing in the pool was changed.\nLoad it with: redis-cli -h HOST -p PORT --pipe < %s\n",
			humanize.Comma(result.Keys), path, path)
	})
}
