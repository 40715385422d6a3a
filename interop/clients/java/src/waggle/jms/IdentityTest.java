package waggle.jms;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import waggle.support.BrokerTest;
import waggle.support.Clause;

/** Message groups, last values and duplicate detection, which the specification leaves open. */
class IdentityTest extends BrokerTest {
  private void keepsGroupsTogether(String groupProperty) throws Exception {
    Queue queue = queue();
    MessageConsumer first = readyConsumer(queue);
    MessageConsumer second = readyConsumer(queue);
    // Three groups: dealing messages out in turn would split each of them.
    for (int n = 0; n < 30; n++) {
      send(queue, text("g" + n % 3, Map.of(groupProperty, "g" + n % 3, "n", n)));
    }
    Map<String, List<Message>> owners = new HashMap<>();
    for (List<Message> share : gather(30, first, second)) {
      assertFalse(share.isEmpty(), "one consumer got every group");
      Map<String, Integer> latest = new HashMap<>();
      for (Message message : share) {
        String group = body(message);
        assertTrue(owners.computeIfAbsent(group, g -> share) == share, group + " was split");
        int n = message.getIntProperty("n");
        assertTrue(latest.getOrDefault(group, -1) < n, group + " is out of order");
        latest.put(group, n);
      }
    }
  }

  @Clause("3.5.9; message groups")
  void groupStaysWithOneConsumer() throws Exception {
    keepsGroupsTogether("JMSXGroupID");
  }

  @Clause("3.5.9; Artemis's _AMQ_GROUP_ID")
  void groupNamedByArtemisProperty() throws Exception {
    keepsGroupsTogether("_AMQ_GROUP_ID");
  }

  @Clause("3.5.9; message groups")
  void groupMovesWhenItsConsumerCloses() throws Exception {
    Queue queue = queue();
    Session owner = consuming().createSession(Session.CLIENT_ACKNOWLEDGE);
    send(queue, text("a", Map.of("JMSXGroupID", "g")));
    expect(owner.createConsumer(queue), "a");
    MessageConsumer heir = consumer(queue);
    send(queue, text("b", Map.of("JMSXGroupID", "g")));
    expectNothing(heir);
    owner.close();
    expectOnly(heir, "a", "b");
  }

  @Clause("3.5.9; message groups")
  void sequenceMinusOneFreesTheGroup() throws Exception {
    Queue queue = queue();
    Connection connection = consuming(NO_PREFETCH);
    MessageConsumer owner = connection.createSession().createConsumer(queue);
    send(queue, text("a", Map.of("JMSXGroupID", "g")));
    send(queue, text("end", Map.of("JMSXGroupID", "g", "JMSXGroupSeq", -1)));
    expect(owner, "a", "end");
    roundTrip(connection);
    send(queue, text("anew", Map.of("JMSXGroupID", "g")));
    expect(consumer(queue), "anew");
  }

  private void keepsLastValues(Queue queue, String key) throws JMSException {
    send(queue, text("wax 1", Map.of(key, "wax")));
    send(queue, text("wax 2", Map.of(key, "wax")));
    send(queue, text("honey 1", Map.of(key, "honey")));
    send(queue, text("honey 2", Map.of(key, "honey")));
    send(queue, "no key");
    expectOnly(consumer(queue), "wax 2", "honey 2", "no key");
  }

  @Clause("4.1.2; last-value queues")
  void lastValueByConfiguredKey() throws Exception {
    keepsLastValues(queue("lastvalue"), "symbol");
  }

  @Clause("4.1.2; Artemis's _AMQ_LVQ_NAME")
  void lastValueWithoutConfiguration() throws Exception {
    keepsLastValues(queue(), "_AMQ_LVQ_NAME");
  }

  @Clause("4.1.2; last-value queues")
  void valueBeingProcessedIsNotReplaced() throws Exception {
    Queue queue = queue("lastvalue");
    send(queue, text("1", Map.of("symbol", "wax")));
    MessageConsumer consumer =
        consuming(NO_PREFETCH).createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue);
    Message held = expect(consumer, "1");
    send(queue, text("2", Map.of("symbol", "wax")));
    send(queue, text("3", Map.of("symbol", "wax")));
    held.acknowledge();
    expectOnly(consumer, "3");
  }

  private Message identified(String body, String id) throws JMSException {
    return text(body, Map.of("_AMQ_DUPL_ID", id));
  }

  @Clause("6.2.12; duplicate detection")
  void duplicateIsConfirmedAndDropped() throws Exception {
    Queue queue = queue();
    MessageConsumer consumer = consumer(queue);
    send(queue, identified("a", "1"));
    expect(consumer, "a");
    send(queue, identified("a again", "1"));
    send(queue, identified("b", "2"));
    expectOnly(consumer, "b");
  }

  @Clause("6.2.12; duplicate detection")
  void duplicateOnATopic() throws Exception {
    Topic topic = topic();
    MessageConsumer first = consumer(topic);
    MessageConsumer second = consumer(topic);
    send(topic, identified("a", "1"));
    send(topic, identified("a again", "1"));
    expectOnly(first, "a");
    expectOnly(second, "a");
  }

  @Clause("6.2.12; duplicate detection")
  void windowForgetsTheOldestId() throws Exception {
    Queue queue = queue("window3");
    for (String id : List.of("1", "2", "3", "4", "4", "1")) {
      send(queue, identified(id, id));
    }
    expectOnly(consumer(queue), "1", "2", "3", "4", "1");
  }

  @Clause("6.2.12; duplicate detection")
  void rolledBackIdIsNotRemembered() throws Exception {
    Queue queue = queue();
    Session session = producing().createSession(Session.SESSION_TRANSACTED);
    session.createProducer(queue).send(identified("undone", "1"));
    session.rollback();
    send(queue, identified("done", "1"));
    expectOnly(consumer(queue), "done");
  }

  @Clause("6.2.12; duplicate detection")
  void duplicateInATransactionDropsOnlyItself() throws Exception {
    Queue queue = queue();
    Session session = producing().createSession(Session.SESSION_TRANSACTED);
    MessageProducer producer = session.createProducer(queue);
    producer.send(identified("a", "1"));
    session.commit();
    producer.send(identified("a again", "1"));
    producer.send(identified("b", "2"));
    session.commit();
    expectOnly(consumer(queue), "a", "b");
  }
}
