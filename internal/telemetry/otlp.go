package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// exports says which signals are pushed over OTLP.
type exports struct{ metrics, traces bool }

func exportsFromEnvironment() (wanted exports, err error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return exports{}, nil
	}
	if wanted.metrics, err = isExported("METRICS"); err != nil {
		return exports{}, err
	}
	wanted.traces, err = isExported("TRACES")
	return wanted, err
}

// isExported reports whether the environment asks for a signal. It refuses
// values that the exporters would pass over for their defaults.
func isExported(signal string) (bool, error) {
	endpointName, endpoint := otlpVariable(signal, "ENDPOINT")
	choiceName := "OTEL_" + signal + "_EXPORTER"
	choices := os.Getenv(choiceName)
	exported := choices == "" && endpoint != ""
	for choice := range strings.SplitSeq(strings.ToLower(choices), ",") {
		switch choice = strings.TrimSpace(choice); {
		case choice == "otlp":
			exported = true
		case choice == "", choice == "none", choice == "prometheus" && signal == "METRICS":
		default:
			return false, fmt.Errorf("%s names the exporter %q, which Waggle does not have: use otlp or none", choiceName, choice)
		}
	}
	if !exported {
		return false, nil
	}
	if endpoint != "" {
		// The value stays out of the error: it may hold a password.
		if u, err := url.Parse(endpoint); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return false, fmt.Errorf("%s is not a URL: write it like http://collector:4318", endpointName)
		}
	}
	name, protocol := otlpVariable(signal, "PROTOCOL")
	if protocol != "" && protocol != "http/protobuf" && (protocol != "http/json" || signal != "TRACES") {
		return false, fmt.Errorf("%s is %q, but Waggle exports over HTTP: set it to http/protobuf, "+
			"and name the collector's HTTP port, usually 4318", name, protocol)
	}
	return true, nil
}

// otlpVariable returns the signal's own variable if that is set, else the common one.
func otlpVariable(signal, option string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_" + signal + "_" + option
	if os.Getenv(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + option
	}
	return name, strings.TrimSpace(os.Getenv(name))
}

func newMetricReader(log *slog.Logger) (sdkmetric.Reader, error) {
	exporter, err := otlpmetrichttp.New(context.Background())
	if err != nil {
		return nil, fmt.Errorf("OTLP metrics: %w", err)
	}
	return sdkmetric.NewPeriodicReader(&metricExporter{exporter, exportLog{log: log, signal: "metrics"}}), nil
}

func newTracerProvider(service *resource.Resource, log *slog.Logger) (*sdktrace.TracerProvider, error) {
	exporter, err := otlptracehttp.New(context.Background())
	if err != nil {
		return nil, fmt.Errorf("OTLP traces: %w", err)
	}
	settings := []sdktrace.TracerProviderOption{
		sdktrace.WithResource(service),
		sdktrace.WithBatcher(&spanExporter{exporter, exportLog{log: log, signal: "traces"}}),
	}
	// The SDK's default would start a trace for every message, which an
	// operator who named an endpoint for the metrics does not expect.
	if os.Getenv("OTEL_TRACES_SAMPLER") == "" {
		settings = append(settings, sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.NeverSample())))
	}
	return sdktrace.NewTracerProvider(settings...), nil
}

// exportLog logs when exports start and stop failing. Left to the SDK, each
// failure would go to its global handler, past the broker's structured log.
type exportLog struct {
	log     *slog.Logger
	signal  string
	failing atomic.Bool
}

func (l *exportLog) note(err error) {
	switch wasFailing := l.failing.Swap(err != nil); {
	case err != nil && !wasFailing:
		l.log.Warn("OTLP export fails; check the collector and the OTEL_EXPORTER_OTLP_* variables", "signal", l.signal, "error", err)
	case err == nil && wasFailing:
		l.log.Info("OTLP export works again", "signal", l.signal)
	}
}

type metricExporter struct {
	sdkmetric.Exporter
	exportLog
}

func (e *metricExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	e.note(e.Exporter.Export(ctx, metrics))
	return nil
}

type spanExporter struct {
	sdktrace.SpanExporter
	exportLog
}

func (e *spanExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	e.note(e.SpanExporter.ExportSpans(ctx, spans))
	return nil
}
