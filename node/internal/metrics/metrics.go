// Package metrics shows a node to Prometheus. It keeps no counters of its own: each scrape asks the operations of
// package admin, so the metrics agree with `status` and cost nothing between scrapes.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/postroad-mq/postroad/internal/admin"
)

const (
	maxScrapes    = 4 // at once
	scrapeTimeout = 10 * time.Second
)

// Handler serves the metrics of the node that has these operations.
func Handler(ops admin.Mux) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{ops.Call}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes, OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	})
}

type collector struct{ call admin.Caller }

// Describe sends nothing, which tells the registry that the metrics are known only at a scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	status, err := admin.GetStatus.Call(ctx, c.call, admin.None{})
	var consumers []admin.Consumer
	if err == nil {
		consumers, err = admin.ListConsumers.Call(ctx, c.call, admin.None{})
	}
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	s := scrape{out: out, node: prometheus.Labels{"node": status.Node}}
	s.ofNode(&status)
	s.ofUnits(status.Units)
	s.ofReplicas(status.Replicas)
	s.ofQueues(status.Queues)
	s.ofChannels(status.Channels)
	s.ofConsumers(consumers)
	// A node whose default unit is out of service has no trail to judge by, and must still be scraped.
	if late, err := admin.CountLate.Call(ctx, c.call, admin.None{}); err == nil {
		s.ofExpected(late)
	}
}
