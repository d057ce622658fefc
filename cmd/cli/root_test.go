package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/test/rig"
)

var flagNames = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`)

// eachCommand visits the commands below parent, each with its flags as --help lists them.
func eachCommand(parent *cobra.Command, visit func(name string, flags []string)) {
	for _, cmd := range parent.Commands() {
		var flags []string
		for _, match := range flagNames.FindAllStringSubmatch(cmd.LocalFlags().FlagUsages(), -1) {
			flags = append(flags, match[1])
		}
		visit(strings.TrimPrefix(cmd.CommandPath(), "postroad "), flags)
		eachCommand(cmd, visit)
	}
}

func TestCommandsAndFlagsStay(t *testing.T) {
	var offered []string
	eachCommand(newRoot(&terminal.Terminal{}), func(name string, flags []string) {
		offered = append(offered, strings.TrimSpace(name+" "+strings.ReplaceAll(strings.Join(flags, " "), ", ", "|")))
	})
	rig.HoldList(t, "testdata/commands.list", offered)
}

func TestManualHasEveryCommandAndFlag(t *testing.T) {
	top, err := filepath.Glob("../../docs/*.md")
	rig.Must(t, err)
	inFolders, err := filepath.Glob("../../docs/*/*.md")
	rig.Must(t, err)
	var manual strings.Builder
	for _, page := range append(top, inFolders...) {
		text, err := os.ReadFile(page)
		rig.Must(t, err)
		manual.Write(text)
	}
	checked := map[string]bool{} // most commands share most flags
	eachCommand(newRoot(&terminal.Terminal{}), func(name string, flags []string) {
		if !regexp.MustCompile("(`|postroad )" + name + `\b`).MatchString(manual.String()) {
			t.Errorf("docs/ does not show `%s`", name)
		}
		for _, flag := range flags {
			if !checked[flag] && !regexp.MustCompile("[ `]("+strings.Replace(flag, ", ", "|", 1)+`)\b`).MatchString(manual.String()) {
				t.Errorf("docs/ does not show `%s %s`", name, flag)
			}
			checked[flag] = true
		}
	})
}
