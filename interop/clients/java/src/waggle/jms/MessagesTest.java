package waggle.jms;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;

import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import waggle.support.BrokerTest;
import waggle.support.Clause;

/** Bodies, properties and headers arrive as they were sent. */
class MessagesTest extends BrokerTest {
  private <T extends Message> T through(Class<T> type, Message message) throws JMSException {
    Queue queue = queue();
    send(queue, message);
    return assertInstanceOf(type, next(consumer(queue)));
  }

  @Clause("3.11")
  void textBody() throws Exception {
    for (String body : new String[] {"h\u00e9llo \u8702 \ud83d\udc1d\0end", "", null}) {
      assertEquals(body, through(TextMessage.class, sender().createTextMessage(body)).getText());
    }
  }

  @Clause("3.11")
  void bytesBodyOfManyFrames() throws Exception {
    byte[] body = new byte[5 << 20];
    new Random(1).nextBytes(body);
    BytesMessage message = sender().createBytesMessage();
    message.writeBytes(body);
    assertArrayEquals(body, through(BytesMessage.class, message).getBody(byte[].class));
  }

  @Clause("3.11")
  void mapBody() throws Exception {
    MapMessage message = sender().createMapMessage();
    message.setChar("char", '\u8702');
    message.setLong("long", Long.MIN_VALUE);
    message.setBytes("bytes", new byte[] {0, -1});
    MapMessage received = through(MapMessage.class, message);
    assertEquals('\u8702', received.getObject("char"));
    assertEquals(Long.MIN_VALUE, received.getObject("long"));
    assertArrayEquals(new byte[] {0, -1}, received.getBytes("bytes"));
  }

  @Clause("3.11")
  void streamBody() throws Exception {
    List<Object> values = List.of(true, (short) 7, 1.5f, "four");
    StreamMessage message = sender().createStreamMessage();
    for (Object value : values) {
      message.writeObject(value);
    }
    StreamMessage received = through(StreamMessage.class, message);
    for (Object value : values) {
      assertEquals(value, received.readObject());
    }
  }

  @Clause("3.11")
  void objectBody() throws Exception {
    TreeSet<String> body = new TreeSet<>(Set.of("worker", "drone"));
    assertEquals(
        body, through(ObjectMessage.class, sender().createObjectMessage(body)).getObject());
  }

  @Clause("3.7")
  void noBody() throws Exception {
    Message received = through(Message.class, sender().createMessage());
    assertFalse(received instanceof TextMessage || received instanceof BytesMessage);
  }

  @Clause("3.5.2")
  void propertiesKeepTheirTypes() throws Exception {
    Map<String, Object> properties =
        Map.of(
            "aBoolean", true,
            "aByte", (byte) -1,
            "aShort", (short) 300,
            "anInt", 70_000,
            "aLong", Long.MAX_VALUE,
            "aFloat", 1.1f,
            "aDouble", -2.5e300,
            "aString", "007");
    Message received = through(Message.class, text("typed", properties));
    for (Map.Entry<String, Object> property : properties.entrySet()) {
      assertEquals(property.getValue(), received.getObjectProperty(property.getKey()));
    }
  }

  @Clause("3.4")
  void everyHeader() throws Exception {
    Queue queue = queue();
    Topic replies = topic();
    Message sent = text("headers", Map.of("JMSXGroupID", "hive", "JMSXGroupSeq", 3));
    sent.setJMSCorrelationID("order-17");
    sent.setJMSReplyTo(replies);
    sent.setJMSType("invoice");
    sender().createProducer(queue).send(sent, DeliveryMode.NON_PERSISTENT, 7, 600_000);

    Message received = next(consumer(queue));
    assertEquals(queue, received.getJMSDestination());
    assertEquals(DeliveryMode.NON_PERSISTENT, received.getJMSDeliveryMode());
    assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
    assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
    assertEquals("order-17", received.getJMSCorrelationID());
    assertEquals(replies, received.getJMSReplyTo());
    assertFalse(received.getJMSRedelivered());
    assertEquals("invoice", received.getJMSType());
    assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
    assertEquals(7, received.getJMSPriority());
    assertEquals(sent.getJMSDeliveryTime(), received.getJMSDeliveryTime());
    assertEquals("hive", received.getStringProperty("JMSXGroupID"));
    assertEquals(3, received.getIntProperty("JMSXGroupSeq"));
    assertEquals(1, deliveryCount(received));
  }

  @Clause("3.4.5")
  void binaryCorrelationId() throws Exception {
    Message sent = sender().createMessage();
    sent.setJMSCorrelationIDAsBytes(new byte[] {1, 0, -2});
    assertArrayEquals(
        new byte[] {1, 0, -2}, through(Message.class, sent).getJMSCorrelationIDAsBytes());
  }
}
