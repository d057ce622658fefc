package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

const saveAsUTF8 = "this is not UTF-8 text; save the file as UTF-8"

// document returns the top of the file's only YAML document.
func document(text string) (*yaml.Node, []Problem) {
	if problems := checkSize(text); problems != nil {
		return nil, problems
	}
	tops, err := documents(text)
	switch {
	case err != nil:
		return nil, explainSyntax(text, err)
	case len(tops) == 0:
		return nil, []Problem{{1, 1, "the file is empty; `postroad init` writes one to start from"}}
	case len(tops) > 1:
		return nil, []Problem{{tops[1].Line, tops[1].Column, "a second YAML document starts here; remove the --- above it"}}
	}
	return tops[0], nil
}

func documents(text string) ([]*yaml.Node, error) {
	var tops []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return tops, nil
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			tops = append(tops, doc.Content[0])
		}
	}
}

var (
	yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	// quotedOrComment finds the parts of a line in which any character may stand.
	quotedOrComment = regexp.MustCompile(`"[^"]*"|'[^']*'|(^|\s)#.*`)
	gluedKey        = regexp.MustCompile(`^[\s-]*([a-z_]+:)[^\s:]+\s*$`)
	barePattern     = regexp.MustCompile(`[\s\[,](\*[*.@\],\s]|\*$|@)`)
)

// explainSyntax turns the YAML library's error, which has no column and often
// names the start of the enclosing block, into a position and a likely cause.
func explainSyntax(text string, err error) []Problem {
	lines := strings.Split(text, "\n")
	var problems []Problem
	for i := 0; i < len(lines) && len(problems) < maxProblems; i++ {
		if offset, cause := strayCharacter(lines[i]); cause != "" {
			problems = append(problems, Problem{i + 1, utf8.RuneCountInString(lines[i][:offset]) + 1, cause})
		}
	}

	// The mistake is on the first line at which the file fails in this way.
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, prefixErr := documents(strings.Join(lines[:i+1], "\n") + "\n")
		return prefixErr != nil && prefixErr.Error() == err.Error()
	})
	above := max(i-1, 0)
	for above > 0 && lines[above] == "" {
		above--
	}
	if slices.ContainsFunc(problems, func(p Problem) bool { return p.Line > above && p.Line <= i+1 }) {
		return problems
	}
	line, cause := lines[i], yamlPrefix.ReplaceAllString(err.Error(), "")
	column := len(line) - len(strings.TrimLeft(line, " ")) + 1
	mistake := Problem{i + 1, column, "not valid YAML: " + cause + "; " + syntaxRemedy(line, cause)}
	for _, near := range []int{i, above} {
		if m := gluedKey.FindStringSubmatchIndex(lines[near]); m != nil {
			mistake = Problem{near + 1, m[3] + 1, fmt.Sprintf("put a space after %q", lines[near][m[2]:m[3]])}
		}
	}
	problems = append(problems, mistake)
	sortProblems(problems)
	return problems
}

func syntaxRemedy(line, cause string) string {
	bare := quotedOrComment.ReplaceAllString(line, `""`)
	switch {
	case strings.HasPrefix(line, "```"):
		return "remove this line, which is a Markdown fence"
	case barePattern.MatchString(bare):
		return `put a value that starts with * or @ in quotes, like "*"`
	case strings.Contains(cause, "anchor"):
		return "define the anchor above with &, or put a value that starts with * in quotes"
	case strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal"):
		return "write a path with backslashes in 'single quotes'"
	case placeholder.MatchString(bare):
		return `put a value that holds {braces} in quotes`
	case strings.Contains(cause, "','") || strings.Contains(cause, "end of stream"):
		return "close the bracket or quote"
	}
	return "check that this line is indented like its neighbours, and that each key ends in a colon and a space"
}

// strayCharacter finds the first character of line that looks right in an editor
// but is not YAML.
func strayCharacter(line string) (offset int, cause string) {
	bare := quotedOrComment.ReplaceAllStringFunc(line, func(s string) string { return strings.Repeat("x", len(s)) })
	indent := len(line) - len(strings.TrimLeft(line, " \t"))
	for i, r := range line {
		switch {
		case r == '\t' && i < indent:
			return i, "a tab indents this line, which YAML does not allow; use spaces"
		case r != '\t' && unicode.IsControl(r):
			return i, fmt.Sprintf("the control character %U is not allowed; remove it, and save the file as UTF-8 text", r)
		case bare[i] != 'x' && lookalike(r) != "":
			return i, lookalike(r)
		}
	}
	return 0, ""
}

// lookalike names a character that input methods and word processors put in
// place of YAML's punctuation.
func lookalike(r rune) string {
	switch r {
	case '：':
		return `"：" is a full-width colon; type ":" in its place, with a space after a key`
	case '，':
		return `"，" is a full-width comma; type "," in its place`
	case '\u00a0', '\u202f':
		return fmt.Sprintf("%U is a no-break space; type an ordinary space in its place", r)
	case '\u3000':
		return "U+3000 is a full-width space; type an ordinary space in its place"
	case '\u200b', '\ufeff':
		return fmt.Sprintf("%U is an invisible character; type the line again", r)
	case '“', '”', '‘', '’':
		return fmt.Sprintf(`%c is a typographic quote; type " in its place`, r)
	}
	return ""
}

// firstLookalike is lookalike for the first such character in text.
func firstLookalike(text string) string {
	for _, r := range text {
		if cause := lookalike(r); cause != "" {
			return cause
		}
	}
	return ""
}
