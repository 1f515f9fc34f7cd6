// A service that is instrumented with the official Go client, by its promhttp middleware.
package main

import (
	"log"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

var (
	requests = promauto.NewCounterVec(
		prometheus.CounterOpts{Name: "http_requests_total", Help: "Requests served."},
		[]string{"handler", "code", "method"},
	)
	durations = promauto.NewHistogramVec(
		prometheus.HistogramOpts{Name: "http_request_duration_seconds", Help: "Time to serve a request."},
		[]string{"handler", "method"},
	)
	served atomic.Int64
)

func handle(path, name string, handler http.HandlerFunc) {
	label := prometheus.Labels{"handler": name}
	counted := promhttp.InstrumentHandlerCounter(requests.MustCurryWith(label), handler)
	http.Handle(path, promhttp.InstrumentHandlerDuration(durations.MustCurryWith(label), counted))
}

func shop(response http.ResponseWriter, _ *http.Request) {
	switch os.Getenv("FAULT") {
	case "errors":
		if served.Add(1)%10 == 0 {
			response.WriteHeader(http.StatusInternalServerError)
		}
	case "slow":
		time.Sleep(300 * time.Millisecond)
	}
}

func main() {
	handle("/", "shop", shop)
	handle("/healthz", "healthz", func(http.ResponseWriter, *http.Request) {})
	http.Handle("/metrics", promhttp.Handler())
	log.Fatal(http.ListenAndServe(":8080", nil))
}
