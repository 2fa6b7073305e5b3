// Command proxy is hashfold: a Redis proxy that shards keys and folds strings
// into hashes, and the commands that operate it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/operator"
)

// version is set by the linker.
var version = "dev"

// Exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitRefused     = 3
	exitInterrupted = 130
)

// commands holds a constructor for each top-level command. Each file adds its own.
var commands []func() *cobra.Command

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err != nil {
		os.Exit(report(cmd, err))
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "hashfold",
		Short:         "A Redis proxy that shards keys, and folds strings into hashes under live traffic",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if args := cmd.Flags().Args(); len(args) > 0 && cmd.HasSubCommands() {
			return cmd.ValidateArgs(args) // the flag may be right, and the subcommand wrong
		}
		return usageError{err}
	})
	for _, command := range commands {
		root.AddCommand(command())
	}
	markUsageErrors(root)
	return root
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// markUsageErrors makes wrong arguments a usageError throughout the tree. Left
// alone, cobra answers a mistyped subcommand with help and exit status 0.
func markUsageErrors(cmd *cobra.Command) {
	check := cmd.Args
	if check == nil {
		check = cobra.NoArgs
	}
	if !cmd.Runnable() {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		cmd.SuggestionsMinimumDistance = 2
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := check(cmd, args)
		switch {
		case err == nil:
			if err = cmd.ValidateRequiredFlags(); err == nil {
				return nil
			}
		case !cmd.HasSubCommands():
			// cobra would quote a spare argument, which may be a URL with a password.
			return usagef("wrong number of arguments for: %s", cmd.UseLine())
		default:
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("%w: did you mean %q?", err, near[0])
			}
		}
		return usageError{err}
	}
	for _, sub := range cmd.Commands() {
		markUsageErrors(sub)
	}
}

// report prints err, and returns the exit code for it.
func report(cmd *cobra.Command, err error) int {
	code, text := exitFailed, err.Error()
	refusal, refused := errors.AsType[*operator.Refusal](err)
	switch _, usage := errors.AsType[usageError](err); {
	case usage:
		code = exitUsage
		text += fmt.Sprintf("\nSee `%s --help`.", cmd.CommandPath())
	case refused:
		code = exitRefused
	case errors.Is(err, context.Canceled):
		code, text = exitInterrupted, "interrupted; a job that has started goes on in the proxy (see `hashfold job list`)"
	}
	// Standard output holds only results, so that it is one JSON document at most.
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(cmd.ErrOrStderr())
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(struct {
			Error   string            `json:"error"`
			Refusal *operator.Refusal `json:"refusal,omitempty"`
		}{text, refusal})
		return code
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "hashfold:", text)
	return code
}

func wantsJSON(cmd *cobra.Command) bool {
	on, _ := cmd.Flags().GetBool("json")
	return on
}
