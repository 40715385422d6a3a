package waggle.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import jakarta.jms.Queue;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.messaging.Message;
import org.springframework.messaging.converter.StringMessageConverter;
import org.springframework.messaging.simp.SimpMessagingTemplate;
import org.springframework.messaging.simp.stomp.StompBrokerRelayMessageHandler;
import org.springframework.messaging.simp.stomp.StompCommand;
import org.springframework.messaging.simp.stomp.StompHeaderAccessor;
import org.springframework.messaging.support.ExecutorSubscribableChannel;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.util.MimeTypeUtils;
import waggle.support.BrokerTest;

/**
 * Spring's STOMP broker relay. The test stands where Spring's WebSocket handler would, and passes
 * one browser's frames over the relay's channels.
 */
class StompRelayTest extends BrokerTest {
  private final ExecutorSubscribableChannel fromBrowser = new ExecutorSubscribableChannel();
  private final ExecutorSubscribableChannel fromApplication = new ExecutorSubscribableChannel();
  private final BlockingQueue<Message<?>> toBrowser = new LinkedBlockingQueue<>();

  @BeforeEach
  void connectABrowser() throws Exception {
    assumeTrue(target.stompUrl().isPresent(), "needs broker.stompUrl");
    URI broker = URI.create(target.stompUrl().orElseThrow());
    StompBrokerRelayMessageHandler relay =
        new StompBrokerRelayMessageHandler(
            fromBrowser,
            (message, timeout) -> toBrowser.add(message),
            fromApplication,
            List.of("/queue", "/topic"));
    relay.setRelayHost(broker.getHost());
    relay.setRelayPort(broker.getPort());
    relay.start();
    afterTest(relay::stop);
    await("the system connection", relay::isBrokerAvailable);

    StompHeaderAccessor connect = StompHeaderAccessor.create(StompCommand.CONNECT);
    connect.setAcceptVersion("1.1,1.2");
    browserSends(connect, "");
    browserGets(StompCommand.CONNECTED);
  }

  private void browserSends(StompHeaderAccessor frame, String body) {
    frame.setSessionId("browser");
    frame.setLeaveMutable(true);
    fromBrowser.send(
        MessageBuilder.createMessage(
            body.getBytes(StandardCharsets.UTF_8), frame.getMessageHeaders()));
  }

  private String browserGets(StompCommand command) throws InterruptedException {
    Message<?> frame = toBrowser.poll(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
    assertNotNull(frame, "no " + command + " frame");
    assertEquals(command, StompHeaderAccessor.wrap(frame).getCommand(), frame.toString());
    return new String((byte[]) frame.getPayload(), StandardCharsets.UTF_8);
  }

  @Test
  void applicationAndJmsPublishToABrowser() throws Exception {
    Topic topic = topic();
    StompHeaderAccessor subscribe = StompHeaderAccessor.create(StompCommand.SUBSCRIBE);
    subscribe.setSubscriptionId("sub-0");
    subscribe.setDestination("/topic/" + topic.getTopicName());
    subscribe.setReceipt("subscribed");
    browserSends(subscribe, "");
    browserGets(StompCommand.RECEIPT);

    SimpMessagingTemplate application = new SimpMessagingTemplate(fromApplication);
    application.setMessageConverter(new StringMessageConverter());
    application.convertAndSend("/topic/" + topic.getTopicName(), "from Spring");
    assertEquals("from Spring", browserGets(StompCommand.MESSAGE));
    send(topic, "from JMS");
    assertEquals("from JMS", browserGets(StompCommand.MESSAGE));
  }

  @Test
  void browserSendsTextToJms() throws Exception {
    Queue queue = queue();
    StompHeaderAccessor send = StompHeaderAccessor.create(StompCommand.SEND);
    send.setDestination("/queue/" + queue.getQueueName());
    send.setContentType(MimeTypeUtils.APPLICATION_JSON);
    browserSends(send, "{\"cells\":6}");
    assertEquals(
        "{\"cells\":6}", assertInstanceOf(TextMessage.class, next(consumer(queue))).getText());
  }
}
