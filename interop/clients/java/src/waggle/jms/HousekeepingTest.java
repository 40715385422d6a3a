package waggle.jms;

import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Map;
import waggle.support.BrokerTest;
import waggle.support.Clause;

/** Automatic removal of queues. JMS cannot ask whether a queue exists, so the HTTP API does. */
class HousekeepingTest extends BrokerTest {
  private boolean exists(Queue queue) throws Exception {
    URI uri = URI.create(target.apiUrl().orElseThrow() + "/api/v1/queues/" + queue.getQueueName());
    int status =
        HttpClient.newHttpClient()
            .send(HttpRequest.newBuilder(uri).build(), HttpResponse.BodyHandlers.discarding())
            .statusCode();
    assertTrue(status == 200 || status == 404, "status " + status);
    return status == 200;
  }

  @Clause("4.1.3; automatic deletion")
  void onlyAnEmptyUnusedQueueGoes() throws Exception {
    assumeTrue(target.apiUrl().isPresent(), "needs broker.apiUrl");
    Queue holding = queue("autodelete");
    Queue watched = queue("autodelete");
    Queue idle = queue("autodelete");
    send(holding, "kept");
    MessageConsumer watcher = consumer(watched);
    try (MessageConsumer consumer = consumer(idle)) {
      send(idle, "a");
      expect(consumer, "a");
      assertTrue(exists(idle));
    }
    await("the idle queue to go", () -> !exists(idle));
    assertTrue(exists(holding));
    assertTrue(exists(watched));
    expect(consumer(holding), "kept");
    send(watched, "seen");
    expect(watcher, "seen");
  }

  @Clause("4.1.3; automatic deletion")
  void idleProducerCanStillSend() throws Exception {
    Queue queue = queue("autodelete");
    MessageProducer producer = sender().createProducer(queue);
    Thread.sleep(3_000);
    producer.send(text("late", Map.of()));
    expect(consumer(queue), "late");
  }
}
