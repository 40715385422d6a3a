// The @stomp/stompjs driver. It runs in Chromium, and uses ActiveMQ Classic's headers.
import { Client } from "@stomp/stompjs";

/** @import {IMessage} from "@stomp/stompjs" */
/** @import {Address, Letter, Reply, Request} from "./protocol" */

const temporary = "/temp-queue/replies";

/** @param {Record<string, string | false | 0 | undefined>} headers */
function present(headers) {
  return Object.fromEntries(Object.entries(headers).flatMap(([name, value]) => value ? [[name, value]] : []));
}

class Party {
  /** @type {IMessage[]} */ inbox = [];
  /** @type {IMessage | undefined} */ received;
  /** @type {IMessage[]} */ ackedInTransaction = [];
  /** @type {string | undefined} */ transaction;
  /** @type {Error | undefined} */ failure;
  wake = () => {};

  /** @param {Request} request */
  constructor({ url, clientId, password, timeoutMillis }) {
    this.timeoutMillis = timeoutMillis;
    this.client = new Client({
      brokerURL: url,
      connectHeaders: present({ "client-id": clientId, passcode: password }),
      reconnectDelay: 0,
      onConnect: () => this.wake(),
      onStompError: (frame) => this.fail(`ERROR frame: ${frame.headers.message}`),
      onWebSocketClose: (event) => this.fail(`the WebSocket closed with code ${event.code}`),
    });
  }

  /** @param {string} reason */
  fail(reason) {
    this.failure ??= new Error(reason);
    this.wake();
  }

  /**
   * Waits for a condition, and resolves to false if it does not hold in time.
   * @param {() => boolean} done
   * @param {number} timeoutMillis
   * @returns {Promise<boolean>}
   */
  until(done, timeoutMillis) {
    return new Promise((resolve, reject) => {
      setTimeout(() => resolve(false), timeoutMillis);
      this.wake = () => done() ? resolve(true) : this.failure && reject(this.failure);
      this.wake();
    });
  }

  async open() {
    this.client.activate();
    if (!(await this.until(() => this.client.connected, this.timeoutMillis))) throw new Error("no CONNECTED in time");
  }

  /** @param {(headers: Record<string, string>) => unknown} write sends a frame with these headers */
  async confirmed(write) {
    const receipt = crypto.randomUUID();
    let arrived = false;
    this.client.watchForReceipt(receipt, () => { arrived = true; this.wake(); });
    write(present({ receipt, transaction: this.transaction }));
    if (!(await this.until(() => arrived, this.timeoutMillis))) throw new Error("no RECEIPT in time");
  }

  /** @param {Address} address */
  destination({ kind, name }) {
    if (kind === "reply") return String(this.received?.headers["reply-to"]);
    return kind === "temporary" ? temporary : `/${kind}/${name}`;
  }

  /** @param {Request} request */
  send({ address, message: letter }) {
    const text = letter.kind === "text";
    const headers = present({
      "content-type": text ? "text/plain;charset=utf-8" : "application/octet-stream",
      priority: String(letter.priority),
      "correlation-id": letter.correlationId,
      type: letter.type,
      "reply-to": letter.wantsReply && temporary,
      expires: letter.ttlMillis && String(Date.now() + letter.ttlMillis),
    });
    for (const [name, { value }] of Object.entries(letter.properties)) headers[name] = value;
    return this.confirmed((more) => this.client.publish({
      destination: this.destination(address),
      headers: { ...headers, ...more },
      ...(text ? { body: letter.body } : { binaryBody: Uint8Array.from(atob(letter.body), (c) => c.charCodeAt(0)) }),
    }));
  }

  /** @param {Request} request */
  subscribe({ address, selector, durable }) {
    const headers = present({ id: "0", ack: "client-individual", selector, "activemq.subscriptionName": durable });
    return this.confirmed((more) => this.client.subscribe(
      this.destination(address),
      (message) => { this.inbox.push(message); this.wake(); },
      { ...headers, ...more },
    ));
  }

  /**
   * @param {Request} request
   * @returns {Promise<Letter | undefined>}
   */
  async receive({ timeoutMillis }) {
    await this.until(() => this.inbox.length > 0, timeoutMillis);
    this.received = this.inbox.shift();
    if (!this.received) return undefined;
    const { headers } = this.received;
    const text = !("content-length" in headers) || /^(text\/|application\/json)/.test(headers["content-type"] ?? "");
    return {
      kind: text ? "text" : "bytes",
      body: text ? this.received.body : btoa(Array.from(this.received.binaryBody, (b) => String.fromCharCode(b)).join("")),
      properties: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, { type: "string", value }])),
      correlationId: headers["correlation-id"],
      type: headers.type,
      priority: Number(headers.priority ?? 4),
      redelivered: headers.redelivered === "true",
      userId: headers.JMSXUserID,
    };
  }

  ack() {
    if (this.received) this.ackedInTransaction.push(this.received);
    return this.confirmed((headers) => this.received?.ack(headers));
  }

  begin() {
    this.ackedInTransaction = [];
    this.transaction = this.client.begin().id;
  }

  /**
   * stompjs cannot ask for a receipt on COMMIT or ABORT, so a failure shows at the next call.
   * @param {"commit" | "abort"} how
   */
  async end(how) {
    this.client[how](String(this.transaction));
    this.transaction = undefined;
    // ABORT only undoes the ACKs: the messages stay with this consumer until it gives them up.
    for (const message of how === "abort" ? this.ackedInTransaction : []) {
      await this.confirmed((headers) => message.nack(headers));
    }
  }

  /** @param {Request} request */
  unsubscribe({ durable }) {
    const name = present({ "activemq.subscriptionName": durable });
    return this.confirmed((headers) => this.client.unsubscribe("0", { ...name, ...headers }));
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
    case "open": await party.open(); break;
    case "send": await party.send(request); break;
    case "subscribe": await party.subscribe(request); break;
    case "receive": return { message: await party.receive(request) };
    case "ack": await party.ack(); break;
    case "nack": await party.confirmed((headers) => party.received?.nack(headers)); break;
    case "begin": party.begin(); break;
    case "commit": await party.end("commit"); break;
    case "rollback": await party.end("abort"); break;
    case "unsubscribe": await party.unsubscribe(request); break;
    case "close": parties.delete(request.conn); await party.client.deactivate(); break;
    default: throw new Error(`unknown op ${request.op}`);
  }
  return {};
}

Object.assign(window, { perform });
