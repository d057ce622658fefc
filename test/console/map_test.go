package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// surveyOf returns a head office with three replicas, and regions of 150 shops, of which shop-77 is down.
func surveyOf(shops int) *admin.Survey {
	s := &admin.Survey{Node: "hq", Network: "acme", Topology: "tree", Problems: []admin.NodeProblem{}}
	s.Nodes = []admin.Node{{Name: "hq", State: admin.NodeUp, Holdings: admin.Holdings{UptimeSeconds: 3600, Replicas: []admin.Replica{
		{Replica: "a", Role: admin.ReplicaLeader}, {Replica: "b", Role: admin.ReplicaFollower, Behind: 2}, {Replica: "c", Role: admin.ReplicaDown},
	}}}}
	add := func(name, parent string) {
		node, link := admin.Node{Name: name, Parent: parent, State: admin.NodeUp}, admin.Link{From: name, To: parent, State: "up"}
		if name == "shop-77" {
			node.State, link.State = admin.NodeUnreachable, "down"
		}
		s.Nodes, s.Links = append(s.Nodes, node), append(s.Links, link)
	}
	for i := range shops {
		region := fmt.Sprint("region-", i/150)
		if i%150 == 0 {
			add(region, "hq")
		}
		add(fmt.Sprint("shop-", i), region)
	}
	return s
}

// No machine runs so many nodes in a test, so the survey is made up. All else comes from a real node.
func TestLargeMaps(t *testing.T) {
	network, _ := rig.StartAll(t, oneNode, "hq")
	var survey atomic.Pointer[admin.Survey]
	survey.Store(surveyOf(150))
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: network.Address("WEB")}))
	routes.HandleFunc("/v1/admin/survey", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(survey.Load()) // the page may have stopped waiting
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p := openAt(t, server.URL)
	find := func(text, count, name string) {
		t.Helper()
		p.Fill(".search input", text)
		p.See(".search .hint", count)
		p.Press("Enter")
		p.See(".panel:focus h2", name+" ")
		p.Holds(`(r => document.elementFromPoint(r.x + r.width/2, r.y + r.height/2)?.closest(".chosen") !== null && r.top >= 0 && r.bottom <= innerHeight)
			(document.querySelector(".node.chosen").getBoundingClientRect())`)
	}

	p.count(".node", 152)
	p.Fill(".search input", "nowhere")
	p.See(".search .hint", "No match")
	p.Emulate(390, 844, "light")
	find("shop-142", "1 match", "shop-142")
	p.inspect("map-150")

	survey.Store(surveyOf(3000))
	p.visit("#/network")
	p.See(".figures", "3,020 of 3,021")
	p.See(".folded", "1 unreachable, 149 up")
	p.See(".node.bad", "shop-77")
	p.count(".node", 22)
	p.count(`.node[data-key="hq"] .replica`, 3)
	p.inspect("map-3000")
	find("shop-299", "11 matches", "shop-299")
	find("shop-2999", "1 match", "shop-2999")
	find("hq", "1 match", "hq")
	p.See(".panel .replicas", "2 commits behind")
	p.inspect("replicas")

	// The worst case is a star of which every shop is down.
	star := surveyOf(3000)
	for i := range star.Links {
		star.Nodes[i+1].Parent, star.Nodes[i+1].State, star.Links[i].To, star.Links[i].State = "hq", admin.NodeUnreachable, "hq", "down"
	}
	survey.Store(star)
	p.visit("#/network")
	p.See("h1", "3,020 nodes are unreachable")
	p.count(".node", 25)
	p.inspect("map-star")
	find("shop-2999", "1 match", "shop-2999")
}

func TestReplicasOfAnotherNode(t *testing.T) {
	t.Parallel()
	names := []string{"a", "b", "c"}
	network := rig.New(t, fmt.Sprintf(`network: acme
topology: tree
nodes:
  hq: {listen: $HQ, replicas: %s}
  desk: {parent: hq, client: $desk, http: $WEB}
  shop: {parent: hq, client: $shop}
`, rig.ReplicasOf("hq", names, "listen")))
	hq := network.Group("hq", names...)
	hq.Found()
	network.Start("desk")
	p := openConsole(t, network)
	p.count(`.node[data-key="hq"] .replica.follower`, 2)

	first := hq.Leader()
	first.Kill()
	p.See(fmt.Sprintf(`.node.warn[aria-label*="replica %s down"] .replica.leader`, first.Replica), "")
	p.Use(".node", "hq")
	p.See(fmt.Sprintf(`.panel .replicas dd[data-key=%q]`, first.Replica), "down")
	p.inspect("failover")

	// A relay behind a pause is not said to need a repair.
	network.Node("desk").Run("channel", "pause", "hq")
	p.See("h1", "hq is unreachable behind a paused channel")
	p.See(".panel .remedy", "Resume the channel to hq first")
}
