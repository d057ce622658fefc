// Package console serves the operator's web page. Its files hold no data and need no login: the page gets all that it
// shows from the HTTP API, with the login of whoever uses it.
package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"time"
)

//go:embed static
var static embed.FS

// policy lets the page load only its own files, talk only to its own node, and turn no text into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const writeTimeout = time.Minute

// The system's own table may be wrong about these, and a browser refuses a module of the wrong type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Mounts returns the console's handlers, by http.ServeMux pattern.
func Mounts() map[string]http.Handler {
	return map[string]http.Handler{"GET /{$}": http.HandlerFunc(serve), "GET /console/{file...}": http.HandlerFunc(serve)}
}

func serve(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // a closed connection fails the write too
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := static.ReadFile("static/" + name)
	if err != nil || name == "index.html" && r.URL.Path != "/" { // the page's addresses are relative to the root
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
