# What the JMS suite expects of a broker. artemis.properties says the same to Artemis.
limits:
  transaction_timeout: 5s

policies:
  - match: backoff.#
    redelivery_delay: 100ms
    redelivery_multiplier: 4
    max_redelivery_delay: 1s
  - match: jitter.#
    redelivery_delay: 1s
    redelivery_jitter: 0.5
  - match: patient.#
    redelivery_delay: 10m
  - match: exclusive.#
    exclusive: true
  - match: lastvalue.#
    last_value_key: symbol
  - match: window3.#
    duplicate_window: 3
  - match: autodelete.#
    auto_delete_after: 1s
  - match: declared.#
    auto_create: false
