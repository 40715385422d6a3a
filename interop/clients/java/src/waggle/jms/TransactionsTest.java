package waggle.jms;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import jakarta.jms.TransactionRolledBackException;
import java.util.List;
import waggle.support.BrokerTest;
import waggle.support.Cable;
import waggle.support.Clause;

/** Local transactions. */
class TransactionsTest extends BrokerTest {
  /** Longer than the transaction time-out in the broker's configuration. */
  private static final long ABANDON_MILLIS = 7_000;

  private static Session transacted(Connection connection) throws JMSException {
    return connection.createSession(Session.SESSION_TRANSACTED);
  }

  @Clause("6.2.7")
  void sendsAppearAtCommit() throws Exception {
    Queue queue = queue();
    Topic topic = topic();
    MessageConsumer consumer = consumer(queue);
    MessageConsumer subscriber = consumer(topic);
    Session session = transacted(producing());
    send(session, queue, "a", "b");
    send(session, topic, "c");
    expectNothing(consumer);
    expectNothing(subscriber);
    session.commit();
    expectOnly(consumer, "a", "b");
    expectOnly(subscriber, "c");
  }

  @Clause("6.2.7")
  void rollbackDestroysSends() throws Exception {
    Queue queue = queue();
    Session session = transacted(producing());
    send(session, queue, "undone");
    session.rollback();
    send(session, queue, "done");
    session.commit();
    expectOnly(consumer(queue), "done");
  }

  @Clause("6.2.7, 3.5.11")
  void rollbackRestoresOrderAndRaisesTheCount() throws Exception {
    Queue queue = queue();
    send(queue, "a", "b", "c", "d");
    Session session = transacted(consuming());
    MessageConsumer consumer = session.createConsumer(queue);
    for (int count = 1; count <= 3; count++) {
      assertEquals(count, deliveryCount(expect(consumer, "a")));
      assertEquals(count > 1, expect(consumer, "b").getJMSRedelivered());
      session.rollback();
    }
    assertEquals(1, deliveryCount(expect(consumer, "a", "b", "c", "d")));
    session.commit();
    session.close();
    expectNothing(consumer(queue));
  }

  @Clause("6.2.7")
  void receivesAndSendsGoTogether() throws Exception {
    Queue first = queue();
    Queue second = queue();
    Queue output = queue();
    send(first, "a");
    send(second, "b");
    Session session = transacted(consuming());
    MessageConsumer fromFirst = session.createConsumer(first);
    MessageConsumer fromSecond = session.createConsumer(second);
    for (String attempt : List.of("rolled back", "committed")) {
      expect(fromFirst, "a");
      expect(fromSecond, "b");
      send(session, output, attempt);
      if (attempt.equals("committed")) {
        session.commit();
      } else {
        session.rollback();
      }
    }
    session.close();
    expectOnly(producing().createSession().createConsumer(output), "committed");
    expectNothing(consumer(first));
    expectNothing(consumer(second));
  }

  @Clause("8.8")
  void commitCoversAClosedConsumer() throws Exception {
    Queue queue = queue();
    send(queue, "a", "b");
    Session session = transacted(consuming(NO_PREFETCH));
    MessageConsumer consumer = session.createConsumer(queue);
    expect(consumer, "a");
    consumer.close();
    session.commit();
    session.close();
    expectOnly(consumer(queue), "b");
  }

  @Clause("6.2.15")
  void closingRollsBack() throws Exception {
    Queue queue = queue();
    send(queue, "a");
    Session session = transacted(consuming());
    expect(session.createConsumer(queue), "a");
    send(session, queue, "undone");
    session.close();
    MessageConsumer successor = consumer(queue);
    assertTrue(expect(successor, "a").getJMSRedelivered());
    expectNothing(successor);
  }

  @Clause("6.2.7")
  void lostConnectionRollsBack() throws Exception {
    Queue queue = queue();
    send(queue, "a");
    Cable cable = cable(target.consumerUrl());
    Connection connection = connect(cable.url());
    Session session = transacted(connection);
    expect(session.createConsumer(queue), "a");
    send(session, queue, "undone");
    roundTrip(connection);
    cable.cut();
    MessageConsumer successor = consumer(queue);
    assertEquals(2, deliveryCount(expect(successor, "a")));
    expectNothing(successor);
  }

  @Clause("6.2.7")
  void sessionsOfOneConnectionAreIndependent() throws Exception {
    Queue queue = queue();
    Connection connection = producing();
    Session first = transacted(connection);
    Session second = transacted(connection);
    send(first, queue, "undone");
    send(second, queue, "done");
    second.commit();
    first.rollback();
    expectOnly(consumer(queue), "done");
  }

  @Clause("6.2.7")
  void largeTransaction() throws Exception {
    Queue queue = queue();
    Session session = transacted(producing());
    send(session, queue, numbered(5_000));
    session.commit();
    expectOnly(consumer(queue), numbered(5_000));
  }

  @Clause("6.2.7")
  void refusedSendFailsTheCommit() throws Exception {
    Queue queue = queue();
    Session session = transacted(producing());
    MessageProducer producer = session.createProducer(null);
    producer.send(queue, session.createTextMessage("undone"));
    producer.send(queue("declared"), session.createTextMessage("refused"));
    assertThrows(TransactionRolledBackException.class, session::commit);
    send(session, queue, "done");
    session.commit();
    expectOnly(consumer(queue), "done");
  }

  @Clause("6.2.7; transaction time-out")
  void abandonedTransactionIsRolledBack() throws Exception {
    Queue queue = queue();
    send(queue, "a");
    Session abandoned = transacted(consuming(NO_PREFETCH));
    expect(abandoned.createConsumer(queue), "a");
    send(abandoned, queue, "undone");
    MessageConsumer successor = consumer(queue);
    assertTrue(expect(successor, "a").getJMSRedelivered());
    assertThrows(TransactionRolledBackException.class, abandoned::commit);
    expectNothing(successor);
  }

  @Clause("6.2.7; transaction time-out")
  void idleSessionWithoutWorkStaysUsable() throws Exception {
    Queue queue = queue();
    Session session = transacted(producing());
    Thread.sleep(ABANDON_MILLIS);
    send(session, queue, "a");
    session.commit();
    expect(consumer(queue), "a");
  }
}
