import jakarta.jms.*;
import java.util.Map;
import javax.naming.InitialContext;

/** A JMS application that knows its broker only from the jndi.properties on its class path. */
public final class Shop {
  private static final int ORDERS = 2000;
  private static final int LARGE = 3_000_000;
  private static final long PATIENCE = 60_000;

  public static void main(String[] args) throws Exception {
    var names = new InitialContext();
    var orders = (Queue) names.lookup("queues/Orders");
    var invoices = (Queue) names.lookup("queues/Invoices");
    try (var jms = ((ConnectionFactory) names.lookup("jms/Shop")).createContext("admin", "secret", JMSContext.SESSION_TRANSACTED)) {
      if (args[0].equals("fill")) {
        fill(jms, orders, invoices);
      } else {
        work(jms, orders, invoices, (Topic) names.lookup("topics/Prices"));
      }
    }
    System.out.println("done");
  }

  private static void fill(JMSContext jms, Queue orders, Queue invoices) {
    for (int n = 0; n < ORDERS; n++) {
      jms.createProducer().setProperty("n", n).setJMSCorrelationID("order-" + n).send(orders, "order " + n);
    }
    jms.createProducer().send(invoices, Map.<String, Object>of("total", 12.5, "paid", true));
    jms.createProducer().send(invoices, new byte[LARGE]);
    jms.createProducer().setPriority(9).send(invoices, "urgent");
    jms.commit();
  }

  private static void work(JMSContext jms, Queue orders, Queue invoices, Topic prices) throws JMSException {
    var consumer = jms.createConsumer(orders);
    for (int n = 0; n < ORDERS; n++) {
      var order = consumer.receive(PATIENCE);
      same(order.getBody(String.class), "order " + n);
      same(order.getObjectProperty("n"), n);
      same(order.getJMSCorrelationID(), "order-" + n);
    }
    same(consumer.receiveNoWait(), null);
    var bills = jms.createConsumer(invoices);
    var urgent = bills.receive(PATIENCE);
    same(urgent.getBody(String.class) + urgent.getJMSPriority(), "urgent9");
    same(bills.receiveBody(Map.class, PATIENCE), Map.of("total", 12.5, "paid", true));
    same(bills.receiveBody(byte[].class, PATIENCE).length, LARGE);
    jms.commit();

    // The broker's settings: two deliveries and then the queue "parked", and a divert of large orders.
    var news = jms.createConsumer(prices);
    jms.createProducer().setProperty("total", 5000).send(orders, "poison");
    jms.commit();
    same(news.receiveBody(String.class, PATIENCE), "poison");
    jms.commit();
    for (int delivery = 1; delivery <= 2; delivery++) {
      same(consumer.receive(PATIENCE).getIntProperty("JMSXDeliveryCount"), delivery);
      jms.rollback();
    }
    same(jms.createConsumer(jms.createQueue("parked")).receiveBody(String.class, PATIENCE), "poison");
    jms.commit();
  }

  private static void same(Object got, Object want) {
    if (!java.util.Objects.equals(got, want)) {
      throw new AssertionError("got " + got + ", want " + want);
    }
  }
}
