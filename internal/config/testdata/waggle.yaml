# A file that uses most kinds of value.
memory_limit: 768MiB
acceptors:
  - address: 127.0.0.1:5672
    protocols: [amqp, websocket]
    no_delay: false
    origins: [https://shop.example.com]
queues:
  - name: orders
    max_depth: 100000
    overflow: wait
    ordered: true
  - name: factures.été
topics:
  - name: prices
    subscriptions:
      - name: archive
        selector: currency = 'EUR'
defaults:
  max_deliveries: 5
  redelivery_delay: 2s
  redelivery_multiplier: 1.5
policies:
  - match: /queue/reports.#
    default_ttl: 12h
    max_bytes: 1GiB
users:
  - name: shop
    password: not a real one
    roles: [seller]
roles:
  - name: seller
    grants:
      - match: orders
        allow: [send, browse]
