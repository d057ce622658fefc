package structure

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// relativeLink captures the path and the anchor of a link that has no scheme. Either may be empty.
	relativeLink = regexp.MustCompile(`\]\(([^):#\s]*)#?([^):\s]*)\)`)
)

func TestMarkdownLinksResolve(t *testing.T) {
	repository := os.DirFS("../..")
	pages := markdownPages(t, repository)
	if pages["docs/README.md"] == "" {
		t.Fatal("docs/README.md was not found")
	}
	for page, text := range pages {
		for _, link := range relativeLink.FindAllStringSubmatch(text, -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !hasHeading(pages[target], anchor) {
				t.Errorf("%s links to %s#%s, but that page has no such heading", page, target, anchor)
			}
		}
	}
}

// markdownPages returns the text of each Markdown file by its path, without the code blocks.
func markdownPages(t *testing.T, repository fs.FS) map[string]string {
	pages := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if path.Ext(name) != ".md" {
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		pages[name] = codeBlock.ReplaceAllString(string(text), "")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// hasHeading reports whether GitHub would give one of the page's headings that anchor.
func hasHeading(text, anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}
