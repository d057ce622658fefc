package folder

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/names"
)

// Placeholders are the words that a path template may hold.
var Placeholders = []string{"{name}", "{origin}", "{date}", "{put_date}", "{id}"}

var placeholder = regexp.MustCompile(`\{[^{}:, ]*\}`)

// CheckTemplate refuses a path template that has an unknown placeholder, or names no file inside a folder.
func CheckTemplate(template string) error {
	for _, found := range placeholder.FindAllString(template, -1) {
		if !slices.Contains(Placeholders, found) {
			return fmt.Errorf("%q is not one of %s%s", found, strings.Join(Placeholders, ", "), names.Suggest(found, Placeholders))
		}
	}
	if CheckName(template) != nil {
		return fmt.Errorf(`%q must name a file inside the folder, like "{origin}/{name}"`, template)
	}
	return nil
}

// Fields are what a path template says about a message.
type Fields struct {
	Name, Origin, ID string
	PutAt            time.Time
}

// Expand fills in a path template, as a name that this system can hold. What is filled in is not searched for further placeholders.
func (f Fields) Expand(template string, now time.Time) string {
	if template == "{name}" || template == "" {
		return localName(f.Name)
	}
	return localName(strings.NewReplacer(
		"{name}", f.Name, "{origin}", f.Origin, "{id}", IDName(f.ID),
		"{date}", now.Format(time.DateOnly), "{put_date}", f.PutAt.In(now.Location()).Format(time.DateOnly),
	).Replace(template))
}

// IDName turns a message's id into one level of a path.
func IDName(id string) string { return strings.ReplaceAll(id, "/", "_") }
