package waggle.jms;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import java.util.Map;
import waggle.support.BrokerTest;
import waggle.support.Clause;

/** Looking at a queue without consuming. */
class BrowsingTest extends BrokerTest {
  @Clause("4.1.6")
  void leavesMessagesUntouched() throws Exception {
    Queue queue = queue();
    assertEquals(List.of(), browse(queue, null));
    send(queue, "a", "b");
    assertEquals(List.of("a", "b"), browse(queue, null));
    assertEquals(List.of("a", "b"), browse(queue, null));
    assertFalse(expect(consumer(queue), "a", "b").getJMSRedelivered());
  }

  @Clause("4.1.6")
  void withASelector() throws Exception {
    Queue queue = queue();
    for (int n = 0; n < 5; n++) {
      send(queue, text("m" + n, Map.of("n", n)));
    }
    assertEquals(List.of("m1", "m2", "m3"), browse(queue, "n BETWEEN 1 AND 3"));
  }

  @Clause("4.1.6")
  void seesAllOfADeepQueue() throws Exception {
    Queue queue = queue();
    Session session = producing().createSession(Session.SESSION_TRANSACTED);
    send(session, queue, numbered(3_000));
    session.commit();
    assertEquals(List.of(numbered(3_000)), browse(queue, null));
  }
}
