# Lets browsers and STOMP scripts use the topic "chat" of a broker that speaks only AMQP 1.0.
acceptors:
  - address: 127.0.0.1:61613
bridges:
  - name: chat-out
    direction: push
    urls: [amqp://127.0.0.1:5672]
    from: /topic/chat
  - name: chat-in
    direction: pull
    urls: [amqp://127.0.0.1:5672]
    from: /topic/chat
