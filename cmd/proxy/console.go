package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/operator"
)

// console is one run of an operator command: its proxy, and its operator.
type console struct {
	ctx    context.Context
	client operator.Caller
	in     io.Reader
	out    io.Writer // results
	errOut io.Writer // questions, notes and progress
	json   bool
	yes    bool
}

// operatorCommand gives cmd the flags that every operator command has, and makes run its action.
func operatorCommand(cmd *cobra.Command, run func(c *console, args []string) error) *cobra.Command {
	var (
		login    operator.Login
		files    config.BackendTLS
		useTLS   bool
		password config.Secret
		yes      bool
	)
	flags := cmd.Flags()
	flags.StringVar(&login.Addr, "proxy", "", "the proxy's `address`: host:port, a socket or a redis[s]:// URL "+
		"(default $HASHFOLD_PROXY, or "+config.DefaultListen+")")
	flags.StringVar(&login.User, "user", "", "log in under this `name` (default $HASHFOLD_USER)")
	flags.StringVar(&password.PasswordFile, "password-file", "", "read the password from this `file` (default $HASHFOLD_PASSWORD)")
	flags.BoolVar(&useTLS, "tls", false, "connect with TLS")
	flags.StringVar(&files.CA, "tls-ca", "", "trust the authority in this PEM `file`")
	flags.StringVar(&files.Cert, "tls-cert", "", "show the client certificate in this PEM `file`")
	flags.StringVar(&files.Key, "tls-key", "", "the PEM `file` with that certificate's key")
	flags.BoolVarP(&yes, "yes", "y", false, "give consent without being asked")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := checkNoneEmpty(flags); err != nil {
			return err
		}
		login.Addr = cmp.Or(login.Addr, os.Getenv("HASHFOLD_PROXY"), config.DefaultListen)
		login.User = cmp.Or(login.User, os.Getenv("HASHFOLD_USER"))
		if login.Password, err = password.Resolve(); err != nil {
			return err
		}
		login.Password = cmp.Or(login.Password, os.Getenv("HASHFOLD_PASSWORD"))
		if login.TLS, err = files.Config(); err != nil {
			return fmt.Errorf("TLS flags: %w", cmp.Or(errors.Unwrap(err), err))
		}
		if useTLS && login.TLS == nil {
			login.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		client, err := operator.NewClient(login)
		if err != nil {
			return usagef("--proxy: %w", err)
		}
		defer client.Close()
		c := newConsole(cmd)
		c.client, c.yes = client, yes
		return run(c, args)
	}
	return cmd
}

// checkNoneEmpty keeps an unset shell variable from standing for the default,
// which could be another pool's proxy, or every field.
func checkNoneEmpty(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		list, isList := f.Value.(pflag.SliceValue)
		if isList && strings.Join(list.GetSlice(), "") == "" || f.Value.Type() == "string" && f.Value.String() == "" {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return err
}

func newConsole(cmd *cobra.Command) *console {
	return &console{
		ctx: cmd.Context(), in: cmd.InOrStdin(), out: cmd.OutOrStdout(), errOut: cmd.ErrOrStderr(), json: wantsJSON(cmd),
	}
}

// call runs a verb in the proxy. If that needs consent, it gets it and tries again.
func call[Response, Request any](c *console, verb string, request Request) (Response, error) {
	response, err := operator.Call[Response](c.ctx, c.client, verb, request)
	consent, ok := errors.AsType[*operator.Consent](err)
	if !ok {
		return response, err
	}
	if err := c.confirm(consent.Terms...); err != nil {
		return response, err
	}
	return operator.Call[Response](operator.WithConsent(c.ctx), c.client, verb, request)
}

// confirm returns nil if the operator agrees to the terms, and otherwise a refusal.
func (c *console) confirm(terms ...string) error {
	if !c.yes && !isTerminal(c.in) {
		return operator.Refuse("this needs your consent, and there is no terminal to ask on",
			"run the command again with --yes", terms...)
	}
	if !c.yes || !c.json {
		fmt.Fprintln(c.errOut, strings.Join(terms, "\n"))
	}
	if c.yes {
		return nil
	}
	fmt.Fprint(c.errOut, "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.in).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-c.ctx.Done():
		fmt.Fprintln(c.errOut)
	}
	return operator.Refuse("no consent was given, so nothing was changed", "")
}

// isTerminal reports whether stream, a reader or a writer, is a terminal.
func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// show prints a command's result: as JSON under --json, and otherwise by calling plain.
func (c *console) show(result any, plain func()) error {
	if !c.json {
		plain()
		return nil
	}
	encoder := json.NewEncoder(c.out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

// printf prints part of a plain result.
func (c *console) printf(format string, args ...any) { fmt.Fprintf(c.out, format, args...) }

// table prints rows under a header, which may be nil. Key names must have been
// through keyspace.Text.
func (c *console) table(header table.Row, rows ...table.Row) {
	style := table.StyleDefault
	style.Options = table.OptionsNoBordersAndSeparators
	style.Box.PaddingLeft, style.Box.PaddingRight = "", "  "
	style.Format.Header = text.FormatUpper
	t := table.NewWriter()
	t.SetStyle(style)
	t.SuppressTrailingSpaces()
	if header != nil {
		t.AppendHeader(header)
	}
	t.AppendRows(rows)
	fmt.Fprintln(c.out, t.Render())
}
