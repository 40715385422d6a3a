// A chat on a topic, with @stomp/stompjs. Open the page twice to talk to yourself.
import { Client } from "@stomp/stompjs";

const [form] = document.getElementsByTagName("form");
const [input] = document.getElementsByTagName("input");
const [button] = document.getElementsByTagName("button");
const [status] = document.getElementsByTagName("output");
const [lines] = document.getElementsByTagName("ul");

const client = new Client({
  brokerURL: new URLSearchParams(location.search).get("broker") ?? "ws://127.0.0.1:61613",
  onConnect() {
    client.subscribe("/topic/chat", (message) => {
      lines.appendChild(document.createElement("li")).textContent = message.body;
    });
    button.disabled = false;
    status.value = "Connected";
  },
  onWebSocketClose() {
    button.disabled = true;
    status.value = "Not connected; trying again";
  },
});
client.activate();

form.addEventListener("submit", (event) => {
  event.preventDefault();
  client.publish({ destination: "/topic/chat", headers: { "content-type": "text/plain" }, body: input.value });
  form.reset();
});
