import { useState } from "preact/hooks";
import * as api from "../api.js";
import { html } from "../html.js";
import { useAction } from "../live.js";
import { Choice, Page, Problem, submitted, textOf } from "../parts/basics.js";
import { DestinationInput } from "../parts/destination.js";
import { link } from "../router.js";

/** Optional fields, by their names in the API. */
const OPTIONS = [
  { name: "priority", label: "Priority", hint: "0 to 9; 4 unless set" },
  { name: "ttl", label: "Time to live", hint: "30s, 5m, 1h" },
  { name: "delay", label: "Delay", hint: "30s, 5m, 1h" },
  { name: "correlation_id", label: "Correlation id" },
  { name: "reply_to", label: "Reply to", hint: "/queue/replies" },
  { name: "group_id", label: "Group" },
];

/** @param {string} text */
function parseProperties(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean).map((line) => {
    const [, name, value] = /^([^=]+?)\s*=\s*(.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`The property “${line}” has no value: write it as name=value.`);
    return `${name}=${value}`;
  });
}

/** @param {FormData} fields @param {string} format @returns {{ body: BodyInit, type: string }} */
function readBody(fields, format) {
  const file = fields.get("file");
  if (file instanceof File) return { body: file, type: file.type || "application/octet-stream" };
  const body = textOf(fields, "body");
  if (format === "text") return { body, type: "text/plain; charset=utf-8" };
  try {
    JSON.parse(body);
  } catch (error) {
    throw new Error(`The body is not JSON (${/** @type {Error} */ (error).message}). Correct it, or send it as text.`);
  }
  return { body, type: "application/json" };
}

/** @param {FormData} fields @param {string} format */
async function send(fields, format) {
  const [, kind = "queue", name] = /^(?:\/(queue|topic)\/)?(.*)$/.exec(textOf(fields, "to").trim()) ?? [];
  if (!name) throw new Error("The destination has no name: write orders, or /topic/prices.");
  const query = {
    ...Object.fromEntries(OPTIONS.map((option) => [option.name, textOf(fields, option.name).trim()])),
    durable: fields.has("durable"),
    property: parseProperties(textOf(fields, "properties")),
  };
  const sent = await api.send(kind === "topic" ? "topics" : "queues", name, { query, ...readBody(fields, format) });
  return { ...sent, queue: kind === "queue" ? name : undefined };
}

/** @param {{ query: URLSearchParams }} props */
export function SendPage({ query }) {
  const [format, setFormat] = useState("text");
  const [sent, setSent] = useState(/** @type {Awaited<ReturnType<typeof send>> | undefined} */ (undefined));
  const { busy, error, run } = useAction();
  const submit = submitted((fields) => {
    setSent(undefined);
    run(() => send(fields, format).then(setSent));
  });
  return html`
    <${Page} title="Send a message">
      <form class="card padded stack narrow" onSubmit=${submit}>
        <${DestinationInput} key=${query.get("to")} initial=${query.get("to") ?? ""} />
        <div class="field">
          <div class="row spread">
            <label for="body">Body</label>
            <${Choice} label="Body format" options=${[["text", "Text"], ["json", "JSON"], ["file", "File"]]} value=${format} onChange=${setFormat} />
          </div>
          ${format === "file"
            ? html`<input id="body" name="file" type="file" required />`
            : html`<textarea id="body" name="body" rows="8" spellcheck=${false} />`}
        </div>
        <label>Properties<textarea name="properties" rows="3" placeholder="name=value, one on each line" spellcheck=${false} autocapitalize="off" /></label>
        <div class="fields">
          ${OPTIONS.map(({ name, label, hint }) => html`<label>${label}<input name=${name} placeholder=${hint} autocomplete="off" autocapitalize="off" /></label>`)}
        </div>
        <div class="row spread">
          <label class="check"><input type="checkbox" name="durable" defaultChecked />Durable: confirmed once it is safe on disk</label>
          <button class="primary" disabled=${busy}>Send</button>
        </div>
        <${Problem} error=${error} />
        ${sent && html`
          <p class="notice good" role="status">
            Sent to <bdi>${sent.address}</bdi> as <code>${sent.message_id}</code>.${" "}
            ${sent.queue && html`<a href=${link(["queues", sent.queue, "messages"])}>Browse the queue</a>`}
          </p>`}
      </form>
    <//>`;
}
