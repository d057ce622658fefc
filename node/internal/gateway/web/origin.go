package web

import (
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/router"
)

// checkHost stops a web page whose own name has been pointed at this node. With users any name will do, because a
// browser sends a login only to the name for which it was given.
func checkHost(host string, v *router.View) error {
	name := hostOf(host)
	if _, err := netip.ParseAddr(name); err == nil || name == "" || name == "localhost" || len(v.Users) > 0 {
		return nil
	}
	machine, _ := os.Hostname() // it may have none
	known := []string{v.Self.HTTP, v.Self.Advertise, machine}
	for _, r := range v.Self.Replicas {
		known = append(known, r.Address, r.HTTP, r.Advertise)
	}
	for _, own := range known {
		if name == hostOf(own) {
			return nil
		}
	}
	return fault.New(fault.Denied, "a node without users does not answer to the name %q", name).
		WithRemedy("use its IP address or localhost, or add `users`")
}

func hostOf(address string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: address}).Hostname(), "."))
}

// checkOrigin stops the requests that a page of another site makes. A link from one may lead to the console.
func checkOrigin(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	foreign := site == "cross-site" || site == "same-site"
	if origin != "" {
		u, err := url.Parse(origin)
		foreign = foreign || err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host)
	} else if r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return nil
	}
	if foreign {
		return fault.New(fault.Denied, "a page of another site may not use this node").
			WithRemedy("serve the page and the node under one address, through a proxy that keeps the Host header")
	}
	return nil
}
