package peers

import (
	"context"
	_ "embed"
	"strings"
	"text/template"
	"time"
)

// ArtemisVersion is the release that Waggle is compared with.
const ArtemisVersion = "2.57.0"

var (
	//go:embed Artemis.java
	artemisSource string
	//go:embed artemis.xml
	artemisConfig string
)

// ArtemisOptions adds to a broker that has no security, a synced NIO journal,
// and DLQ and ExpiryQueue as `artemis create` sets them up. An AMQP terminus
// needs the `queue` or `topic` capability, and STOMP names start with /queue/ or /topic/.
type ArtemisOptions struct {
	Dir    string   // where to make the data directory; the default is the system's temporary one
	Queues []string // anycast queues to create; others are created on first use
	// Properties are broker properties, such as `addressSettings.#.maxDeliveryAttempts=3`.
	Properties    []string
	BufferTimeout time.Duration // journal-buffer-timeout; 0 leaves Artemis's default
}

// StartArtemis starts Artemis in a JVM with G1 and 2 GiB of heap.
func StartArtemis(ctx context.Context, o ArtemisOptions) (*Broker, error) {
	return only(StartArtemisCluster(ctx, 1, o))
}

// StartArtemisCluster starts n brokers that know each other and redistribute
// without delay. Their bridges connect shortly after it returns.
func StartArtemisCluster(ctx context.Context, n int, o ArtemisOptions) (Cluster, error) {
	const group = "org.apache.artemis:"
	classPath, err := InstallJava(ctx, "Artemis", artemisSource, group+"artemis-jakarta-server:"+ArtemisVersion,
		group+"artemis-amqp-protocol:"+ArtemisVersion, group+"artemis-stomp-protocol:"+ArtemisVersion, "org.slf4j:slf4j-simple:2.0.17")
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(n)
	if err != nil {
		return nil, err
	}
	var members []string
	for _, port := range ports {
		members = append(members, loopback(port))
	}
	config := template.Must(template.New("broker.xml").Parse(artemisConfig))
	return start(ctx, "Artemis "+ArtemisVersion, o.Dir, n, func(i int, b *Broker) error {
		b.AMQP, b.STOMP, b.WebSocket = members[i], loopback(ports[i]+1), loopback(ports[i]+1)
		// Audit logging is off in a standard installation too.
		b.command = []string{"java", "-XX:+UseG1GC", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, "Artemis"}
		var xml strings.Builder
		err := config.Execute(&xml, map[string]any{
			"Node": i, "Members": members, "AMQP": b.AMQP, "STOMP": b.STOMP,
			"Queues":             append([]string{"DLQ", "ExpiryQueue"}, o.Queues...),
			"BufferTimeoutNanos": o.BufferTimeout.Nanoseconds(),
		})
		if err != nil {
			return err
		}
		return writeFiles(b.Dir, map[string]string{"broker.xml": xml.String(), "broker.properties": strings.Join(o.Properties, "\n")})
	})
}
