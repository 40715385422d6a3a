package waggle.support;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.util.List;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;
import org.apache.activemq.artemis.jms.client.ActiveMQQueue;
import org.apache.activemq.artemis.jms.client.ActiveMQTopic;

/**
 * Artemis's own client, over Core. Its URLs start with tcp://, which core:// stands for here. A list
 * of nodes is written core:(core://A,core://B).
 */
final class CoreClient implements Client {
  @Override
  public ConnectionFactory factory(String url, long timeoutMillis, List<Option> options) {
    ActiveMQConnectionFactory factory =
        new ActiveMQConnectionFactory(url.replace("core://", "tcp://").replaceFirst("^core:", ""));
    // The client's own call timeout is kept if it is the shorter one. A reconnect can take a whole
    // call timeout, and must still end before the test stops waiting for a message.
    factory.setCallTimeout(Math.min(timeoutMillis, factory.getCallTimeout()));
    for (Option option : options) {
      switch (option.name()) {
        case CLIENT_ID -> factory.setClientID(option.value());
        case NO_PREFETCH -> factory.setConsumerWindowSize(0);
        case ASYNCHRONOUS_SENDS -> factory.setBlockOnDurableSend(false);
        // This client always checks expiry, and leaves a consumer's selector to the broker.
        case NO_LOCAL_EXPIRY, NO_LOCAL_SELECTOR_CHECK -> {}
      }
    }
    return factory;
  }

  @Override
  public Queue queue(String name) {
    return new ActiveMQQueue(name);
  }

  @Override
  public Topic topic(String name) {
    return new ActiveMQTopic(name);
  }

  @Override
  public Queue withConsumerPriority(Queue queue, int priority) throws JMSException {
    return queue(queue.getQueueName() + "?consumer-priority=" + priority);
  }
}
