package main

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/hashfold/hashfold/dualwrite"
	"github.com/hashfold/hashfold/dualwrite/migration"
)

func init() { commands = append(commands, newMigrateCommand) }

func newMigrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Fold string keys into hashes, under live traffic",
		Long: "Fold string keys into hashes, under live traffic.\n\n" +
			"A rule is a key template such as 'user:<id>:<field>'. Its steps are start, verify,\n" +
			"cutover, finish and retire. Until retire, rollback undoes them all.",
	}
	cmd.AddCommand(
		newDiscoverCommand(), newPlanCommand(), newStartCommand(), newMigrateStatusCommand(), newVerifyCommand(),
		newCutoverCommand(), newFinishCommand(), newRetireCommand(), newRollbackCommand(),
	)
	return cmd
}

// ruleFlags adds the flags that define a rule, and returns what makes the rule of a template.
func ruleFlags(cmd *cobra.Command) func(template string) (dualwrite.Rule, error) {
	var rule dualwrite.Rule
	flags := cmd.Flags()
	flags.StringVar(&rule.Hash, "hash", "", "name the hashes by this `template` (default: the rule less its field)")
	flags.StringSliceVar(&rule.Fields, "fields", nil, "fold only the fields that match these `globs`")
	flags.StringSliceVar(&rule.Except, "except", nil, "leave out the fields that match these `globs`")
	flags.IntVar(&rule.Buckets, "buckets", 0, "spread each hash's fields over `N` hashes")
	flags.IntVar(&rule.DB, "db", 0, "the `database` of the keys")
	flags.BoolVar(&rule.NoDualWrite, "no-dual-write", false, "delete each string as it is folded, so that memory never holds both")
	flags.BoolVar(&rule.Adopt, "adopt", false, "take over hashes that exist already")
	return func(template string) (dualwrite.Rule, error) {
		rule.Template = template
		if !utf8.ValidString(strings.Join(slices.Concat(rule.Fields, rule.Except, []string{rule.Template, rule.Hash}), " ")) {
			return rule, usagef("a rule must be UTF-8 text; its placeholders match any bytes")
		}
		if template != strings.TrimSpace(template) || rule.Hash != strings.TrimSpace(rule.Hash) {
			return rule, usagef("a template starts or ends with white space, such as the CR of a script with Windows line ends")
		}
		// In --except 'bio, token', the space must not let token be folded.
		for _, globs := range [][]string{rule.Fields, rule.Except} {
			for i := range globs {
				globs[i] = strings.TrimSpace(globs[i])
			}
		}
		if _, err := dualwrite.NewMapping(rule); err != nil {
			return rule, usagef("%w", err)
		}
		return rule, nil
	}
}

// targetFlag adds --db, and returns what names the started rule with a template.
func targetFlag(cmd *cobra.Command) func(template string) migration.Target {
	db := cmd.Flags().Int("db", 0, "the rule's `database`, if it is in force in several")
	return func(template string) migration.Target {
		if cmd.Flags().Changed("db") {
			return migration.Target{Template: template, DB: db}
		}
		return migration.Target{Template: template}
	}
}

// phaseText is a rule's phase, or how it left.
func phaseText(s migration.RuleStatus) string {
	if s.Ending != "" && s.Job != nil {
		return string(s.Ending) + ", moving keys back"
	}
	return cmp.Or(string(s.Phase), string(s.Ending))
}
