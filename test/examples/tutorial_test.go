package examples

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

var (
	// introducedBlock captures a paragraph and the code block after it, and then that block's language and text.
	introducedBlock = regexp.MustCompile("((?:.+\n)+)\n(```(\\w+)\n((?s:.*?))```)")
	// fileToWrite captures the name of the file that a paragraph tells the reader to make or to add to.
	fileToWrite = regexp.MustCompile("(?:Save this as|to the end of)\\s`(.+?)`")
)

// TestTutorial does what docs/tutorial.md says, in an empty folder and with its ports changed to free ones.
func TestTutorial(t *testing.T) {
	t.Parallel()
	network := rig.New(t, "network: unused\nnodes: {unused: {}}")
	rig.Must(t, os.RemoveAll(network.Dir)) // the reader starts with no file and no certificates
	rig.Must(t, os.Mkdir(network.Dir, 0o700))
	term := openTerminal(t, network, "TZ="+zoneAtNoon())
	// A machine that stalls for a second may elect another leader, and the tutorial works with any.
	anyLeader := strings.NewReplacer(" leader ", " follower ")
	page := anyLeader.Replace(withFreePorts(network, read(t, "docs", "tutorial.md")))
	enter := func(command string) ([]byte, error) {
		out, err := term.enter(command)
		return []byte(anyLeader.Replace(string(out))), err
	}
	typed := 0
	for _, match := range introducedBlock.FindAllStringSubmatch(page, -1) {
		paragraph, block, language, text := match[1], match[2], match[3], match[4]
		name := fileToWrite.FindStringSubmatch(paragraph)
		switch {
		case name != nil:
			appendTo(t, network.Path(name[1]), text)
		case language == "console":
			for _, s := range steps(block) {
				s.check(t, enter)
				typed++
			}
		case language != "text":
			t.Fatalf("nothing says what to do with this block:\n%s", block)
		}
	}
	if commands := strings.Count(page, "\n$ "); typed != commands {
		t.Fatalf("%d of the tutorial's %d commands were run", typed, commands)
	}
}

// zoneAtNoon names a time zone in which the tutorial's deadline is hours away.
func zoneAtNoon() string { return fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12) }

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rig.Must(t, err)
	_, err = file.WriteString(text)
	rig.Must(t, err)
	rig.Must(t, file.Close())
}
