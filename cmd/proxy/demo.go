package main

import (
	"io"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/internal/config"
	"github.com/hashfold/hashfold/internal/demo"
)

func init() { commands = append(commands, newDemoCommand) }

func newDemoCommand() *cobra.Command {
	o := demo.Options{Version: version}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show a whole migration on throwaway Redis servers",
		Long: "Start three Redis shards and a proxy on loopback, write legacy keys, and fold them under\n" +
			"checked traffic. Everything then stays up to be tried, until Ctrl-C removes it.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Users < 1 {
				return usagef("--users must be 1 or more")
			}
			c := newConsole(cmd)
			o.Story, o.Log = c.out, c.errOut
			if c.json {
				o.Story = io.Discard
			}
			o.Ready = func(r demo.Result) error { return c.show(r, func() {}) }
			ctx, stop := signal.NotifyContext(c.ctx, syscall.SIGHUP) // a closed terminal must clean up too
			defer stop()
			return demo.Run(ctx, o)
		},
	}
	cmd.Flags().IntVar(&o.Users, "users", 50_000, "how many users to create, with five keys each")
	cmd.Flags().StringVar(&o.Listen, "listen", "", "the proxy's `address` (default "+config.DefaultListen+", or else any free port)")
	cmd.Flags().StringVar(&o.Admin, "admin", "", "the status page's `address` (default any free port)")
	return cmd
}
