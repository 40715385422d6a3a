//go:build interop

package operate

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/wagglemq/waggle/internal/bench"
	"github.com/wagglemq/waggle/interop/broker"
)

const roundLength = 2 * time.Second

// BenchmarkMetricsCost runs the durable benchmark in pairs of rounds, one of
// them scraped every second, and reports how much slower that one was. Rounds
// differ by more than the cost, so it also gives the CPU time of one scrape.
func BenchmarkMetricsCost(b *testing.B) {
	for _, queues := range []int{1, 100} {
		b.Run(fmt.Sprint("queues=", queues), func(b *testing.B) {
			node := broker.Start(b, broker.Options{})
			load := bench.Defaults()
			load.URLs, load.Duration = []string{"amqp://" + node.Addr}, roundLength
			load.Destinations, load.InFlight, load.MaxLag = queues, max(100, 1000/queues), 50_000
			round(b, node, load, false) // warms up

			var costs, rates []float64
			for b.Loop() {
				// The order alternates, so that a drift favours neither.
				first := len(costs)%2 == 0
				rate := map[bool]float64{first: round(b, node, load, first)}
				rate[!first] = round(b, node, load, !first)
				costs, rates = append(costs, 100*(1-rate[true]/rate[false])), append(rates, rate[false])
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates), "msgs/s")
			b.ReportMetric(median(costs), "%cost-median")
			b.ReportMetric(slices.Min(costs), "%cost-least")
			b.ReportMetric(slices.Max(costs), "%cost-most")
			b.ReportMetric(cpuPerScrape(b, node).Seconds()*1000, "cpu-ms/scrape")
		})
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// round returns messages a second.
func round(b *testing.B, node *broker.Broker, load bench.Options, scraped bool) float64 {
	ctx, stop := context.WithCancel(b.Context())
	var scraper sync.WaitGroup
	defer scraper.Wait()
	defer stop()
	load.OnStart = func() {
		started := time.Now()
		scraper.Go(func() {
			for wait := time.Second / 2; scraped; wait += time.Second {
				select {
				case <-time.After(time.Until(started.Add(wait))):
					scrape(b, node)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	result, err := bench.Run(ctx, load)
	if err != nil || result.Lost > 0 {
		b.Fatalf("%v: %+v", err, result)
	}
	return result.ReceiveRate
}

func scrape(b *testing.B, node *broker.Broker) []byte {
	response, err := http.Get("http://" + node.HTTP + "/metrics")
	if err != nil {
		b.Error(err)
		return nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		b.Errorf("status %d: %v", response.StatusCode, err)
	}
	return text
}

func cpuPerScrape(b *testing.B, node *broker.Broker) time.Duration {
	used := func() time.Duration {
		sample := regexp.MustCompile(`\nprocess_cpu_seconds_total (\S+)`).FindSubmatch(scrape(b, node))
		if sample == nil {
			b.Fatal("the scrape has no process_cpu_seconds_total")
		}
		seconds, _ := strconv.ParseFloat(string(sample[1]), 64)
		return time.Duration(seconds * float64(time.Second))
	}
	const scrapes = 200
	before := used()
	for range scrapes - 1 {
		scrape(b, node)
	}
	return (used() - before) / scrapes
}
