package web_test

import (
	"bufio"
	"encoding/json"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// subscribe returns a function that waits for the next event of a kind.
func (s *site) subscribe(request string) func(event string) delivery {
	response := s.open(request, nil)
	s.t.Cleanup(func() { response.Body.Close() })
	equal(s.t, response.Header.Get("Content-Type"), "text/event-stream")
	lines := bufio.NewScanner(response.Body)
	return func(event string) (d delivery) {
		s.t.Helper()
		for lines.Scan() {
			if lines.Text() == "event: "+event && lines.Scan() {
				rig.Must(s.t, json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &d))
				return d
			}
		}
		s.t.Fatalf("the stream ended before %s: %v", event, lines.Err())
		return d
	}
}

func TestServerSentEvents(t *testing.T) {
	s := start(t, "")
	next := s.subscribe("GET /v1/topics/prices.*,news/events")
	next("subscribed")
	const tricky = "a\r\n\nevent: message\ndata: {}\n\n"
	s.do(201, "POST /v1/topics/weather/messages", "unwanted")
	s.do(201, "POST /v1/topics/prices.tea/messages", tricky)
	m := next("message")
	equal(t, m.Topic+*m.Body+m.Lease, "prices.tea"+tricky)

	for range 3 {
		s.do(201, "POST /v1/topics/news/batch", array(200))
	}
	for range 600 {
		m = next("message")
	}
	equal(t, *m.Body, "last")
	s.do(201, "POST /v1/topics/news/messages?file=f", noise(1<<20))
	equal(t, s.do(200, "GET "+next("message").BodyURL, ""), noise(1<<20))
	s.do(201, "POST /v1/topics/news/group", array(2))
	equal(t, len(next("message").Members), 2)

	equal(t, *s.subscribe("GET /v1/topics/prices.**/events?from=retained")("message").Body, tricky)
	s.do(400, "GET /v1/topics/a**b/events", "")
}

func TestStoppingEndsAStreamWithAnEvent(t *testing.T) {
	s := startAlone(t, "")
	next := s.subscribe("GET /v1/topics/news/events")
	next("subscribed")
	rig.Must(t, s.node.Close())
	next("closed")
}

func TestAConsumerGroupKeepsItsPlaceBetweenRequests(t *testing.T) {
	s := start(t, "")
	const consume = "POST /v1/topics/news/receive?consumer=readers"
	s.messages(0, consume)
	s.do(201, "POST /v1/topics/news/batch", array(2))
	s.settle(204, "ack", s.messages(1, consume)[0])
	s.says(200, "GET /metrics", "", `postroad_consumer_lag{consumer="readers",node="hq"} 1`)
	equal(t, *s.messages(1, consume+"&n=5")[0].Body, "last")
	s.do(201, "POST /v1/topics/news/messages", "more")
	s.messages(1, consume+"&wait=30s")
	s.says(400, "POST /v1/topics/news/receive", "", "consumer=NAME")
}
