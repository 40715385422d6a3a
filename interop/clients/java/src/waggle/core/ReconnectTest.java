package waggle.core;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import jakarta.jms.TransactionRolledBackException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.artemis.api.core.client.FailoverEventType;
import org.apache.activemq.artemis.jms.client.ActiveMQConnection;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;
import waggle.support.Option;

/** A client that reconnects by itself restores all that it had. */
@Isolated
class ReconnectTest extends CoreTest {
  private static final String RECONNECT =
      "?reconnectAttempts=-1&retryInterval=100&confirmationWindowSize=1000";

  /**
   * The kernel may close a killed broker's connections before its listener. The client's first new
   * connection is then accepted and reset, and the client waits a whole call timeout, which is
   * PATIENCE_MILLIS here, before it tries again.
   */
  private static final long RECONNECT_MILLIS = 2 * PATIENCE_MILLIS;

  private void crash() throws Exception {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(target.restartUrl().orElseThrow()))
            .POST(HttpRequest.BodyPublishers.noBody())
            .build();
    assertEquals(200, HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
  }

  @Test
  void consumersOfEveryKindAfterACrash() throws Exception {
    Queue queue = queue();
    Queue orders = queue();
    Topic topic = topic();
    Option identified = clientId("shop." + unique());
    Connection connection = connect(target.consumerUrl() + RECONNECT, identified);
    CountDownLatch restored = new CountDownLatch(1);
    ((ActiveMQConnection) connection)
        .setFailoverListener(
            event -> {
              if (event == FailoverEventType.FAILOVER_COMPLETED) {
                restored.countDown();
              }
            });
    Session session = connection.createSession();
    Queue temporaryQueue = session.createTemporaryQueue();
    Topic temporaryTopic = session.createTemporaryTopic();
    Map<Destination, MessageConsumer> single =
        Map.of(
            queue, session.createConsumer(queue),
            temporaryQueue, session.createConsumer(temporaryQueue),
            temporaryTopic, session.createConsumer(temporaryTopic));
    String selector = "JMSPriority = 4";
    List<MessageConsumer> subscribers =
        List.of(
            session.createConsumer(topic, selector),
            session.createDurableConsumer(topic, "durable", selector, false),
            session.createSharedConsumer(topic, "shared", selector),
            session.createSharedDurableConsumer(topic, "both", selector));
    MessageConsumer noLocal = session.createConsumer(topic, null, true);
    Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
    MessageConsumer worker = transacted.createConsumer(orders);
    send(orders, "order");
    expect(worker, "order");

    crash();
    assertTrue(restored.await(RECONNECT_MILLIS, TimeUnit.MILLISECONDS), "the client did not reconnect");

    assertThrows(TransactionRolledBackException.class, transacted::commit);
    assertTrue(expect(worker, "order").getJMSRedelivered());
    transacted.commit();
    for (Map.Entry<Destination, MessageConsumer> entry : single.entrySet()) {
      send(session, entry.getKey(), "after");
      expect(entry.getValue(), "after");
    }
    send(session, topic, "own");
    for (MessageConsumer subscriber : subscribers) {
      expect(subscriber, "own");
    }
    send(producing().createSession(), topic, "foreign");
    expectOnly(noLocal, "foreign");
    assertThrows(InvalidClientIDException.class, () -> producing(identified));
  }
}
