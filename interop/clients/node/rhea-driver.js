// The rhea driver. A ws:// URL makes it speak AMQP over WebSocket.
const rhea = require("rhea");
const WebSocket = require("ws");
const { serve } = require("./serve");

/** @import {Address, Letter, Reply, Request} from "./protocol" */

/** @type {Record<string, (text: string) => unknown>} */
const parsers = {
  boolean: (text) => text === "true",
  int: (text) => rhea.types.wrap_int(Number(text)),
  long: (text) => rhea.types.wrap_long(Number(text)),
  double: (text) => rhea.types.wrap_double(Number(text)),
  string: (text) => text,
};

const failures = [
  "connection_error", "session_error", "sender_error", "receiver_error",
  "rejected", "released", "protocol_error", "error", "disconnected",
];

class Party {
  /** @type {Map<string, rhea.Sender>} */ senders = new Map();
  /** @type {rhea.EventContext[]} */ inbox = [];
  /** @type {rhea.EventContext | undefined} */ received;
  /** @type {rhea.Receiver | undefined} */ receiver;

  /** @param {Request} request */
  constructor(request) {
    const url = new URL(request.url);
    this.timeoutMillis = request.timeoutMillis;
    this.container = rhea.create_container({ id: request.clientId });
    this.container.on("message", (context) => this.inbox.push(context));
    // rhea throws an error that nobody listens for; next() reports the ones that matter.
    for (const name of failures) this.container.on(name, () => {});
    const transport = url.protocol === "ws:"
      ? { connection_details: rhea.websocket_connect(WebSocket)(request.url, ["binary", "AMQPWSB10", "amqp"], {}) }
      : { host: url.hostname, port: Number(url.port), tcp_no_delay: true };
    this.connection = this.container.connect(
      /** @type {rhea.ConnectionOptions} */ ({ ...transport, reconnect: false }),
    );
  }

  /**
   * Waits for an event, and resolves to false if it does not come in time.
   * @param {string} event
   * @param {number} timeoutMillis
   * @returns {Promise<boolean>}
   */
  next(event, timeoutMillis) {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => finish(() => resolve(false)), timeoutMillis);
      const happened = () => finish(() => resolve(true));
      /** @param {rhea.EventContext} context */
      const failed = (context) => {
        const cause = context.error ?? context.delivery?.remote_state ?? (context.sender ?? context.receiver)?.error;
        finish(() => reject(new Error(`waiting for ${event}: ${cause} ${JSON.stringify(cause)}`)));
      };
      /** @param {() => void} settle */
      const finish = (settle) => {
        clearTimeout(timer);
        this.container.off(event, happened);
        for (const name of failures) this.container.off(name, failed);
        settle();
      };
      this.container.on(event, happened);
      for (const name of failures) this.container.on(name, failed);
    });
  }

  /** @param {string} event */
  async expect(event) {
    if (!(await this.next(event, this.timeoutMillis))) throw new Error(`no ${event} in time`);
  }

  /** @param {Address} to */
  async sender(to) {
    const target = to.kind === "reply"
      ? { address: String(this.received?.message?.reply_to) }
      : { address: to.name, capabilities: [to.kind] };
    const sender = this.senders.get(target.address) ?? this.connection.open_sender({ target });
    this.senders.set(target.address, sender);
    if (!sender.sendable()) await this.expect("sendable");
    return sender;
  }

  /** @param {Request} request */
  async send({ address, message: letter }) {
    const properties = Object.entries(letter.properties);
    (await this.sender(address)).send({
      body: letter.kind === "text" ? letter.body : rhea.message.data_section(Buffer.from(letter.body, "base64")),
      durable: true,
      priority: letter.priority,
      ttl: letter.ttlMillis,
      correlation_id: letter.correlationId,
      subject: letter.type,
      reply_to: letter.wantsReply ? this.receiver?.source.address : undefined,
      application_properties: Object.fromEntries(
        properties.map(([name, { type, value }]) => [name, parsers[type](value)]),
      ),
    });
    await this.expect("accepted");
  }

  /** @param {Request} request */
  async subscribe({ address, selector, durable }) {
    const source = address.kind === "temporary" ? { dynamic: true } : {
      address: address.name,
      capabilities: [address.kind],
      ...(selector && { filter: rhea.filter.selector(selector) }),
      ...(durable && { durable: 2, expiry_policy: "never" }),
    };
    this.receiver = this.connection.open_receiver({
      source: /** @type {rhea.Source} */ (source),
      autoaccept: false,
      ...(durable && { name: durable }),
    });
    await this.expect("receiver_open");
  }

  /**
   * @param {Request} request
   * @returns {Promise<Letter | undefined>}
   */
  async receive({ timeoutMillis }) {
    if (this.inbox.length === 0) await this.next("message", timeoutMillis);
    this.received = this.inbox.shift();
    const message = this.received?.message;
    if (!message) return undefined;
    const bytes = message.body?.typecode === 0x75;
    const properties = Object.entries(message.application_properties ?? {});
    return {
      kind: bytes ? "bytes" : typeof message.body === "string" ? "text" : "other",
      body: bytes ? message.body.content.toString("base64") : String(message.body),
      properties: Object.fromEntries(
        properties.map(([name, value]) => [name, { type: typeof value, value: String(value) }]),
      ),
      correlationId: message.correlation_id?.toString(),
      type: message.subject,
      priority: message.priority ?? 4,
      redelivered: (message.delivery_count ?? 0) > 0,
    };
  }

  async unsubscribe() {
    this.receiver?.close();
    await this.expect("receiver_close");
  }

  async close() {
    this.connection.close();
    await this.expect("connection_close");
  }
}

/** @type {Map<string, Party>} */
const parties = new Map();

/**
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
async function perform(request) {
  const party = request.op === "open" ? new Party(request) : parties.get(request.conn);
  if (!party) throw new Error(`no connection ${request.conn}`);
  parties.set(request.conn, party);
  switch (request.op) {
    case "open": await party.expect("connection_open"); break;
    case "send": await party.send(request); break;
    case "subscribe": await party.subscribe(request); break;
    case "receive": return { message: await party.receive(request) };
    case "ack": party.received?.delivery?.accept(); break;
    case "nack": party.received?.delivery?.modified({ delivery_failed: true }); break;
    case "unsubscribe": await party.unsubscribe(); break;
    case "close": parties.delete(request.conn); await party.close(); break;
    default: throw new Error(`unknown op ${request.op}`);
  }
  return {};
}

serve(perform).then(() => process.exit(0));
