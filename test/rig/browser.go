package rig

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// A Browser is one page of a headless Chromium, driven over the DevTools protocol.
type Browser struct {
	// Complaints are the page's uncaught errors and its breaches of a security policy, so far.
	Complaints []string

	t       testing.TB
	in, out *os.File
	replies *bufio.Reader
	session string
	calls   int
}

type devToolsFrame struct {
	ID      int             `json:"id,omitempty"`
	Session string          `json:"sessionId,omitempty"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result,omitempty"`
	Error   json.RawMessage `json:"error,omitempty"`
}

// NewBrowser starts Chromium until the test ends. It skips the test if there is none.
func NewBrowser(t testing.TB) *Browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("needs: chromium on PATH")
	}
	profile, err := os.MkdirTemp("", "postroad-browser")
	Must(t, err)
	cmd := exec.Command(path, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars",
		// Its own pages, such as the address bar's, and its helper processes would cost more than the test.
		"--no-startup-window", "--in-process-gpu", "--enable-features=NetworkServiceInProcess2",
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,SpareRendererForSitePerProcess")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	theirIn, out, err := os.Pipe()
	Must(t, err)
	defer theirIn.Close()
	in, theirOut, err := os.Pipe()
	Must(t, err)
	defer theirOut.Close()
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	Must(t, cmd.Start())
	t.Cleanup(func() {
		out.Close() // which ends it
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		in.Close()
		os.RemoveAll(profile)
	})

	b := &Browser{t: t, in: in, out: out, replies: bufio.NewReader(in)}
	var page struct{ TargetID, SessionID string }
	Must(t, json.Unmarshal(b.call("Target.createTarget", `{"url": "about:blank"}`), &page))
	Must(t, json.Unmarshal(b.call("Target.attachToTarget", `{"targetId": %s, "flatten": true}`, quote(page.TargetID)), &page))
	b.session = page.SessionID
	b.call("Runtime.enable", "{}")
	b.call("Log.enable", "{}")
	b.call("Emulation.setFocusEmulationEnabled", `{"enabled": true}`)
	b.Emulate(1280, 800, "light")
	return b
}

// quote returns text as a string of JSON and of JavaScript.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always can be
	return string(quoted)
}

func (b *Browser) call(method, params string, args ...any) json.RawMessage {
	b.t.Helper()
	b.calls++
	request, err := json.Marshal(devToolsFrame{ID: b.calls, Session: b.session, Method: method, Params: fmt.Appendf(nil, params, args...)})
	Must(b.t, err)
	_, err = b.out.Write(append(request, 0))
	Must(b.t, err)
	Must(b.t, b.in.SetReadDeadline(time.Now().Add(Patience)))
	for {
		text, err := b.replies.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("Chromium did not answer %s: %v", method, err)
		}
		var f devToolsFrame
		Must(b.t, json.Unmarshal(text[:len(text)-1], &f))
		switch {
		case f.Error != nil:
			b.t.Fatalf("%s: %s", method, f.Error)
		case f.ID == b.calls:
			return f.Result
		case f.Method == "Runtime.exceptionThrown", f.Method == "Log.entryAdded" && strings.Contains(string(f.Params), `"source":"security"`):
			b.Complaints = append(b.Complaints, string(f.Params))
		}
	}
}

// Emulate sets the size of the window, and whether the system is "light" or "dark".
func (b *Browser) Emulate(width, height int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", `{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`, width, height)
	b.call("Emulation.setEmulatedMedia", `{"features": [{"name": "prefers-color-scheme", "value": %s}]}`, quote(scheme))
}

// Open goes to an address.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.call("Page.navigate", `{"url": %s}`, quote(url))
}

// Eval returns the value of a JavaScript expression, as a string.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	Must(b.t, json.Unmarshal(b.call("Runtime.evaluate", `{"expression": %s}`, quote("String("+expression+")")), &reply))
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// await waits for an element that matches selector and holds text, and then runs a statement on it as e.
func (b *Browser) await(selector, text, statement string) {
	b.t.Helper()
	script := fmt.Sprintf(`(e => { if (e) { %s } return !!e })([...document.querySelectorAll(%s)].find(e => e.textContent.includes(%s)))`,
		statement, quote(selector), quote(text))
	Until(b.t, func() error {
		if b.Eval(script) != "true" {
			return fmt.Errorf("no %s holds %q; complaints: %q; the page says:\n%.2000s",
				selector, text, b.Complaints, b.Eval("document.body?.innerText"))
		}
		return nil
	})
}

// Holds waits until a JavaScript expression is true.
func (b *Browser) Holds(expression string) {
	b.t.Helper()
	Until(b.t, func() error {
		if b.Eval(expression) != "true" {
			return fmt.Errorf("%s is not true; complaints: %q; the page says:\n%.2000s", expression, b.Complaints, b.Eval("document.body?.innerText"))
		}
		return nil
	})
}

// See waits until an element that matches selector holds text.
func (b *Browser) See(selector, text string) {
	b.t.Helper()
	b.await(selector, text, "")
}

// aim focuses the element e, and swallows the next key if the page has moved the focus away by then.
const aim = `e.focus(); window.strayed = false; addEventListener("keydown", key => {
	window.strayed = key.target !== e;
	if (strayed) { key.preventDefault(); key.stopPropagation() }
}, {capture: true, once: true})`

// Use moves the focus to such an element and presses Enter, so it works only on what a keyboard can reach.
func (b *Browser) Use(selector, text string) {
	b.t.Helper()
	Until(b.t, func() error {
		b.await(selector, text, aim)
		b.Press("Enter")
		if b.Eval("window.strayed") == "true" {
			return fmt.Errorf("the %s that holds %q does not keep the focus", selector, text)
		}
		return nil
	})
}

// Fill types text into a field, in place of what it holds.
func (b *Browser) Fill(selector, text string) {
	b.t.Helper()
	b.await(selector, "", "e.focus(); e.select()")
	b.call("Input.insertText", `{"text": %s}`, quote(text))
}

// Press presses Enter, Escape, or the key of one character.
func (b *Browser) Press(key string) {
	b.t.Helper()
	text, code := key, 0
	switch key {
	case "Enter":
		text, code = "\r", 13
	case "Escape":
		text, code = "", 27
	}
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", `{"type": %q, "key": %s, "text": %s, "windowsVirtualKeyCode": %d}`, kind, quote(key), quote(text), code)
	}
}
