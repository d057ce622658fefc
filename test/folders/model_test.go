//go:build linux

package folders

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed of TestModel")
	seeds      = flag.Uint64("seeds", 3, "how many seeds TestModel runs")
	modelSteps = flag.Int("steps", 300, "the steps of each")
)

// A model plays the writers, operators and application around one outbox, which feeds a small queue with an inbox.
//
// Each file's content is unique. Every finished one must land whole, once, and be archived. Those that steady writers
// drop into the top folder must also arrive in order, which the inbox shows by numbering them.
type model struct {
	site
	random   *rand.Rand
	count    int
	finished map[string]bool // by content
	writing  []*writer
	dropped  []string // names that may still be in the outbox
	ordered  []string // the contents that steady writers have dropped
	taken    map[string]bool
}

// A writer has a file open, under its final name or a temporary one.
type writer struct {
	file          *os.File
	name, content string
	final         string
}

func TestModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSite(t, `dedup_window: 1ms, queues: {
    ordered: {max_messages: 3, outbox: {dir: out, settle: 0}, inbox: {dir: in, path: ordered/n}},
    q: {max_messages: 5, retries: 0, outbox: {dir: out/any, settle: 0, archive: sent}, inbox: {dir: in, path: "any/{name}"}}}`)
			for _, dir := range []string{"out/any/0", "out/any/1", "in/any/0", "in/any/1", "in/ordered", "sent/0"} {
				rig.Must(t, os.MkdirAll(s.path(dir), 0o777))
			}
			s.bindByPermissions(rig.Binary)
			s.Start()
			m := &model{site: s, random: rand.New(rand.NewPCG(seed, 0)), finished: map[string]bool{}, taken: map[string]bool{}}
			steps := []func(){
				m.dropInOrder, m.dropInOrder, m.dropAny, m.dropAny, m.startWriting, m.writeMore, m.finishWriting, m.renameFile,
				m.chmodFile, m.chmodFile, m.chmodFolder, m.take, m.sometimesKill,
			}
			for range *modelSteps {
				steps[m.random.IntN(len(steps))]()
				time.Sleep(time.Duration(m.random.IntN(20)) * time.Millisecond) // spreads the steps over the node's work
			}
			m.finish()
		})
	}
}

var modelFolders = []string{"out/any/0", "in/any/0", "in/ordered", "sent/0"}

// withAccess runs a step of a user whom the permissions do not bind, even if the test is not run by root.
func (m *model) withAccess(name string, step func()) {
	info, err := os.Stat(m.path(path.Dir(name)))
	rig.Must(m.t, err)
	if os.Geteuid() != 0 {
		m.chmod(path.Dir(name), 0o755)
		defer m.chmod(path.Dir(name), info.Mode().Perm())
	}
	step()
}

func (m *model) next() (name, content string) {
	m.count++
	content = fmt.Sprintf("file %d;", m.count)
	if m.random.IntN(20) == 0 {
		content += strings.Repeat("x", 300<<10)
	}
	return fmt.Sprintf("out/any/%d/f%d", m.random.IntN(2), m.count), content
}

func (m *model) dropInOrder() {
	_, content := m.next()
	m.drop(fmt.Sprint("out/", m.random.Uint64()), content, m.count)
	m.ordered = append(m.ordered, content)
}

func (m *model) dropAny() {
	name, content := m.next()
	m.withAccess(name, func() { m.drop(name, content, m.random.IntN(1000)) })
	m.finished[content], m.dropped = true, append(m.dropped, name)
}

func (m *model) startWriting() {
	w := &writer{}
	w.final, w.content = m.next()
	w.name = w.final + []string{"", "", ".crdownload", ".filepart"}[m.random.IntN(4)]
	var err error
	m.withAccess(w.name, func() { w.file, err = os.Create(m.path(w.name)) })
	rig.Must(m.t, err)
	_, err = w.file.WriteString(w.content)
	rig.Must(m.t, err)
	m.writing = append(m.writing, w)
}

func (m *model) writeMore() {
	if len(m.writing) > 0 {
		w := m.writing[m.random.IntN(len(m.writing))]
		w.content += "more;"
		_, err := w.file.WriteString("more;")
		rig.Must(m.t, err)
	}
}

func (m *model) finishWriting() {
	if len(m.writing) == 0 {
		return
	}
	w := m.writing[0]
	_, err := w.file.WriteString("end")
	rig.Must(m.t, errors.Join(err, w.file.Close()))
	if w.name != w.final {
		m.withAccess(w.name, func() { m.rename(w.name, w.final) })
	}
	m.finished[w.content+"end"], m.dropped, m.writing = true, append(m.dropped, w.final), m.writing[1:]
}

// onRecent changes one of the latest files, unless the node has removed it.
func (m *model) onRecent(change func(name *string) error) {
	if recent := m.dropped[max(len(m.dropped)-8, 0):]; len(recent) > 0 {
		if err := change(&recent[m.random.IntN(len(recent))]); !errors.Is(err, fs.ErrNotExist) {
			rig.Must(m.t, err)
		}
	}
}

func (m *model) renameFile() {
	m.onRecent(func(name *string) (err error) {
		m.withAccess(*name, func() { err = os.Rename(m.path(*name), m.path(*name+"r")) })
		*name += "r"
		return err
	})
}

func (m *model) chmodFile() {
	m.onRecent(func(name *string) error {
		return os.Chmod(m.path(*name), []fs.FileMode{0o644, 0o664, 0o400}[m.random.IntN(3)])
	})
}

func (m *model) chmodFolder() {
	m.chmod(modelFolders[m.random.IntN(len(modelFolders))], []fs.FileMode{0o755, 0o755, 0o555}[m.random.IntN(3)])
}

func (m *model) sometimesKill() {
	if m.random.IntN(3) == 0 {
		m.Kill()
		m.chmodFile()
		m.renameFile()
		m.Start()
	}
}

// take is the application. It takes files away, so a second copy cannot be told by its name being taken.
func (m *model) take() {
	landed, err := m.read("in/any")
	rig.Must(m.t, err)
	for name, content := range landed {
		if strings.HasPrefix(path.Base(name), ".") {
			continue
		}
		if !m.finished[content] || m.taken[content] {
			m.t.Fatalf("%s holds %.40q; finished: %v, landed before: %v", name, content, m.finished[content], m.taken[content])
		}
		m.taken[content] = true
		m.withAccess("in/any/"+name, func() { rig.Must(m.t, os.Remove(m.path("in/any/"+name))) })
	}
}

func (m *model) finish() {
	for len(m.writing) > 0 {
		m.finishWriting()
	}
	for _, dir := range modelFolders {
		m.chmod(dir, 0o755)
	}
	m.await("out", nil)
	m.AwaitDepth("q", 0)
	m.AwaitDepth("ordered", 0)
	m.take()
	archived, err := m.read("sent")
	rig.Must(m.t, err)
	if len(m.taken) != len(m.finished) || len(archived) != len(m.finished) || m.Depth("sys.dead") > 0 {
		m.t.Errorf("of %d files, %d landed, %d are archived and %d dead", len(m.finished), len(m.taken), len(archived), m.Depth("sys.dead"))
	}
	want := files{}
	for i, content := range m.ordered {
		want[strings.TrimSuffix(fmt.Sprint("ordered/n.", i), ".0")] = content
	}
	m.await("in", want)
	m.awaitProblems()
}
