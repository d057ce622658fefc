package console

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

var screenshots = flag.String("screenshots", "", "write a picture of each view into this `folder`: wide and narrow, light and dark")

// A page is the console in a browser.
type page struct {
	*rig.Browser
	t *testing.T
}

func openConsole(t *testing.T, network *rig.Network) page {
	return openAt(t, "http://"+network.Address("WEB"))
}

func openAt(t *testing.T, url string) page {
	p := page{rig.NewBrowser(t), t}
	p.Open(url + "/")
	t.Cleanup(func() {
		if len(p.Complaints) > 0 {
			t.Errorf("the page complained: %q", p.Complaints)
		}
	})
	return p
}

// visit changes the address, as one who edits it does.
func (p page) visit(address string) {
	p.t.Helper()
	p.See("nav a", "")
	p.Eval(fmt.Sprintf("location.hash = %q", address))
}

func (p page) logIn(user, secret string) {
	p.t.Helper()
	p.Fill(".login [name=user]", user)
	p.Fill(".login [name=password]", secret)
	p.Press("Enter")
}

func (p page) count(selector string, want int) {
	p.t.Helper()
	p.Holds(fmt.Sprintf("document.querySelectorAll(%q).length === %d", selector, want))
}

// narrowFaults lists what is too small for a finger, or makes the page wider than the window.
const narrowFaults = `[...document.querySelectorAll("a, button, input, select")]
	.filter(e => e.checkVisibility() && e.getBoundingClientRect().height < 43.5).map(e => e.outerHTML.slice(0, 120))
	.concat(document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [])`

// inspect checks the present screen on a phone, and takes its pictures if they are wanted.
func (p page) inspect(name string) {
	p.t.Helper()
	p.Emulate(390, 844, "light")
	rig.Until(p.t, func() error {
		if faults := p.Eval(narrowFaults); faults != "" {
			return fmt.Errorf("%s, at 390 px: %s", name, faults)
		}
		return nil
	})
	if *screenshots != "" {
		for _, width := range []int{390, 1280} {
			for _, scheme := range []string{"dark", "light"} {
				p.Emulate(width, 844, scheme)
				p.Holds(`[...document.querySelectorAll(".map")].every(m => m.clientWidth - m.firstChild.clientWidth < 9 && m.scrollWidth < innerWidth)`)
				rig.Must(p.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), p.Screenshot(), 0o600))
			}
		}
	}
	p.Emulate(1280, 800, "light")
}
