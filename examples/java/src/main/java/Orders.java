import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Sends an order and receives it again, each in a transaction, with Qpid JMS. */
public final class Orders {
  private Orders() {}

  public static void main(String[] args) {
    String url = args.length > 0 ? args[0] : "amqp://127.0.0.1:5672";
    try (JMSContext jms =
        new JmsConnectionFactory(url).createContext(JMSContext.SESSION_TRANSACTED)) {
      Queue orders = jms.createQueue("orders");
      jms.createProducer().setProperty("jars", 3).send(orders, "honey from Java");
      jms.commit();

      String order = jms.createConsumer(orders, "jars > 0").receiveBody(String.class);
      System.out.println("received: " + order);
      jms.commit();
    }
  }
}
