package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// DoubleClick clicks twice with the mouse, at the place where such an element is at first.
func (b *Browser) DoubleClick(selector, text string) {
	b.t.Helper()
	b.await(selector, text, `e.scrollIntoView({block: "center"}); const r = e.getBoundingClientRect(); window.place = [r.x + r.width/2, r.y + r.height/2]`)
	x, y := b.Eval("place[0]"), b.Eval("place[1]")
	for _, count := range []int{1, 2} {
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", `{"type": %q, "x": %s, "y": %s, "button": "left", "clickCount": %d}`, kind, x, y, count)
		}
	}
}

// ChooseFile gives a file to a field that takes one.
func (b *Browser) ChooseFile(selector, path string) {
	b.t.Helper()
	b.await(selector, "", "window.chooser = e")
	var reply struct{ Result struct{ ObjectID string } }
	Must(b.t, json.Unmarshal(b.call("Runtime.evaluate", `{"expression": "chooser"}`), &reply))
	b.call("DOM.setFileInputFiles", `{"objectId": %s, "files": [%s]}`, quote(reply.Result.ObjectID), quote(path))
}

// Download uses such an element, and returns the content of the file that the browser then saves under a name.
func (b *Browser) Download(selector, text, name string) (content []byte) {
	b.t.Helper()
	dir := b.t.TempDir()
	b.call("Page.setDownloadBehavior", `{"behavior": "allow", "downloadPath": %s}`, quote(dir))
	b.Use(selector, text)
	Until(b.t, func() (err error) {
		// The name appears as an empty file, before the download is renamed to it.
		if files, _ := os.ReadDir(dir); len(files) != 1 || files[0].Name() != name {
			return fmt.Errorf("the downloads are %v", files)
		}
		content, err = os.ReadFile(filepath.Join(dir, name))
		return err
	})
	return content
}

// Reload loads the page again, and waits until the old one has gone.
func (b *Browser) Reload() {
	b.t.Helper()
	b.Eval("window.beforeReload = true")
	b.call("Page.reload", "{}")
	b.Holds("!window.beforeReload")
}

// Screenshot returns a picture of the window, as PNG.
func (b *Browser) Screenshot() []byte {
	b.t.Helper()
	var reply struct{ Data []byte }
	Must(b.t, json.Unmarshal(b.call("Page.captureScreenshot", "{}"), &reply))
	return reply.Data
}
