// For each line of input, sends a batch with @stomp/stompjs, waits for all that it has
// sent, and prints where it is connected. The arguments are the nodes' URLs.
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("@stomp/stompjs");
const WebSocket = require("ws");

const urls = process.argv.slice(2);
const destination = "/queue/failover";
/** @type {Set<string>} sent, and not yet received */
const awaited = new Set();
let attempts = 0;
let url = "";

/** @param {string} body */
const publish = (body) => client.publish({ destination, body, headers: { _AMQ_DUPL_ID: body } });

const client = new Client({
  reconnectDelay: 100,
  webSocketFactory: () => new WebSocket((url = urls[attempts++ % urls.length]), "v12.stomp"),
  onConnect: () => {
    client.subscribe(destination, (message) => { awaited.delete(message.body); message.ack(); }, { ack: "client-individual" });
    // A send may have gone down with the last connection. Its duplicate id makes another try safe.
    awaited.forEach(publish);
  },
});

async function main() {
  client.activate();
  let sent = 0;
  for await (const _ of createInterface({ input: process.stdin })) {
    for (let i = 0; i < 20; i++) {
      const body = String(sent++);
      awaited.add(body);
      if (client.connected) publish(body);
    }
    while (awaited.size > 0) await sleep(10);
    console.log(url);
  }
  await client.deactivate();
}

main();
