import { useState } from "preact/hooks";
import * as api from "../api.js";
import { age, bytes, count, plural } from "../format.js";
import { html } from "../html.js";
import { QUICK_MS, useAction, useHistory, useLoad } from "../live.js";
import { Badge, Bar, Card, Client, Empty, Facts, Figure, Page, Problem, QueueLink, Status } from "../parts/basics.js";
import { TrafficCharts } from "../parts/chart.js";
import { Diagnosis } from "../parts/diagnosis.js";
import { Confirm } from "../parts/dialog.js";
import { figure, PagedTable, Table } from "../parts/table.js";
import { go, link, offsetOf } from "../router.js";
import { CloseConnection } from "./connections.js";

/** @template T @typedef {import("../parts/table.js").Column<T>} Column */

/** @param {{ queue: API.QueueDetail, offset: number, onChange: () => void }} props */
function Consumers({ queue: { consumer_list, time }, offset, onChange }) {
  const [closing, setClosing] = useState(/** @type {API.Connection | undefined} */ (undefined));
  /** @type {Column<API.Consumer>[]} */
  const columns = [
    { title: "Client", cell: (c) => html`<${Client} of=${c.connection} />` },
    { title: "Takes", wide: true, cell: (c) => html`
      <div class="row">
        ${c.selector ? html`<code>${c.selector}</code>` : html`<span class="faint">everything</span>`}
        ${c.browser && html`<${Badge}>browser<//>`}
        ${c.standby && html`<${Badge} tone="info">standing by<//>`}
        ${c.priority !== 0 && html`<${Badge}>priority ${c.priority}<//>`}
        ${c.groups > 0 && html`<${Badge}>${plural(c.groups, "group")}<//>`}
      </div>` },
    { title: "Credit", kind: "number", wide: true, cell: (c) => figure(c.credit >= 2 ** 31 - 1 ? "no limit" : count(c.credit)) },
    { title: "Holds", kind: "number", cell: (c) => html`${figure(count(c.held))}${c.held > 0 && html`<small>for ${age(c.oldest_held, time)}</small>`}` },
    { title: "Delivered", kind: "number", wide: true, cell: (c) => figure(count(c.delivered)) },
    { title: "", kind: "controls", cell: (c) => html`<button class="danger" onClick=${() => setClosing(c.connection)}>Disconnect</button>` },
  ];
  return html`
    <${Card} title="Consumers">
      ${consumer_list?.length
        ? html`<${PagedTable} label="Consumers" columns=${columns} rows=${consumer_list} offset=${offset} keyOf=${(/** @type {API.Consumer} */ c) => c.id} />`
        : html`<${Empty} title="No consumer is attached" />`}
    <//>
    ${closing && html`<${CloseConnection} connection=${closing} onDone=${onChange} onClose=${() => setClosing(undefined)} />`}`;
}

/** @param {{ queue: API.QueueDetail }} props */
function Slices({ queue: { slices, depth } }) {
  /** @type {Column<API.Slice>[]} */
  const columns = [
    { title: "Node", cell: (s) => html`<bdi>${s.node}</bdi>` },
    { title: "Share", wide: true, cell: (s) => html`<${Bar} value=${s.depth} of=${depth} />` },
    { title: "Depth", kind: "number", cell: (s) => figure(count(s.depth)) },
    { title: "In flight", kind: "number", cell: (s) => figure(count(s.in_flight)) },
    { title: "Consumers", kind: "number", cell: (s) => figure(count(s.consumers)) },
  ];
  return slices && slices.length > 1 && html`
    <${Card} title="On each node"><${Table} label="Nodes" columns=${columns} rows=${slices} keyOf=${(/** @type {API.Slice} */ s) => s.node} /><//>`;
}

/** @param {{ queue: API.QueueDetail }} props */
function Totals({ queue: { counters: c } }) {
  const rows = Object.entries({
    "Came in": c.in, Acknowledged: c.acknowledged, Expired: c.expired, "Dead-lettered": c.dead_lettered, Dropped: c.dropped,
    "Moved between nodes": c.moved, Redelivered: c.redelivered, Refused: c.refused, "Duplicates ignored": c.duplicates,
  });
  return html`<${Card} title="Since it was loaded"><${Facts} rows=${rows.map(([name, n]) => [name, figure(count(n))])} /><//>`;
}

/** @param {{ queue: API.QueueDetail }} props */
function Policy({ queue }) {
  const p = queue.policy;
  /** @param {string} duration */
  const unlessZero = (duration) => (/^(0s?)?$/.test(duration) ? undefined : duration);
  /** @param {string} name */
  const target = (name) => (name ? html`<${QueueLink} name=${name} />` : "dropped and counted");
  const limits = [p.max_depth > 0 && plural(p.max_depth, "message"), p.max_bytes > 0 && bytes(p.max_bytes)].filter(Boolean).join(" or ");
  const backOff = [
    unlessZero(p.redelivery_delay) ?? "none",
    p.redelivery_multiplier > 1 && `× ${p.redelivery_multiplier} each time`,
    unlessZero(p.max_redelivery_delay) && `at most ${p.max_redelivery_delay}`,
  ];
  return html`
    <${Card} title="Policy">
      <${Facts} rows=${[
        ["Topic", queue.topic],
        ["Selector", queue.selector && html`<code>${queue.selector}</code>`],
        ["Kind", [queue.durable ? "durable" : "not durable", queue.auto_created && "made on first use", p.ordered && "ordered", p.exclusive && "exclusive"].filter(Boolean).join(", ")],
        ["Delivery limit", p.max_deliveries > 0 ? count(p.max_deliveries) : "none"],
        ["Redelivery delay", backOff.filter(Boolean).join(", ")],
        ["Dead letters", target(p.dead_letter_queue)],
        ["Expired messages", target(p.expiry_queue)],
        ["Time to live", unlessZero(p.default_ttl) ?? "none"],
        ["Size limit", limits ? `${limits}, then ${p.overflow}` : "none"],
        ["Time to acknowledge", unlessZero(p.ack_timeout) ?? "no limit"],
        ["Last-value key", p.last_value_key ? html`<code>${p.last_value_key}</code>` : "none"],
      ]} />
    <//>`;
}

/** @param {{ queue: API.QueueDetail, onChange: () => void }} props */
function Actions({ queue: { name, kind, paused, depth, in_flight, consumers }, onChange }) {
  const [asking, setAsking] = useState("");
  const pause = useAction();
  const close = () => setAsking("");
  return html`
    <a class="button primary" href=${link(["queues", name, "messages"])}>Browse</a>
    ${kind !== "subscription" && html`<a class="button" href=${link(["send"], { to: name })}>Send</a>`}
    <button onClick=${() => pause.run(() => api.setPaused(name, !paused).then(onChange))}>${paused ? "Resume" : "Pause"}</button>
    <button class="danger" onClick=${() => setAsking("purge")}>Purge</button>
    <button class="danger" onClick=${() => setAsking("delete")}>Delete</button>
    <${Problem} error=${pause.error} />
    ${asking === "purge" && html`
      <${Confirm} title="Purge this queue?" verb="Purge" danger action=${() => api.purge(name).then(onChange)} onClose=${close}>
        <p>This removes <strong>${plural(depth - in_flight, "message")}</strong> from <bdi>${name}</bdi> for good. Those that consumers hold stay.</p>
      <//>`}
    ${asking === "delete" && html`
      <${Confirm} title="Delete this queue?" verb="Delete" danger action=${() => api.deleteQueue(name).then(() => go(["queues"]))} onClose=${close}>
        <p>This removes <bdi>${name}</bdi> with its <strong>${plural(depth, "message")}</strong> for good, and closes its ${plural(consumers, "consumer")}.</p>
      <//>`}`;
}

/** @param {{ name: string, query: URLSearchParams }} props */
export function QueuePage({ name, query }) {
  const detail = useLoad((signal) => api.queue(name, signal), [], QUICK_MS);
  const why = useLoad((signal) => api.why(name, signal), [], QUICK_MS);
  const queue = detail.data;
  const history = useHistory(queue, queue?.time);
  function refresh() {
    detail.refresh();
    why.refresh();
  }
  return html`
    <${Page} title=${name} trail=${[["Queues", link(["queues"])]]}
      badges=${queue && html`${queue.kind !== "queue" && html`<${Badge}>${queue.kind}<//>`}${queue.paused && html`<${Badge} tone="warn">paused<//>`}`}
      actions=${queue && html`<${Actions} queue=${queue} onChange=${refresh} />`}>
      <${Status} of=${detail} />
      ${queue && html`
        ${why.data && html`<${Diagnosis} of=${why.data} />`}
        ${!detail.error && html`<${Problem} error=${why.error} />`}
        <dl class="figures">
          <${Figure} label="Depth" value=${count(queue.depth)} note=${bytes(queue.bytes)} />
          <${Figure} label="Ready" value=${count(queue.ready)} />
          <${Figure} label="In flight" value=${count(queue.in_flight)} note=${queue.last_ack && `last ack ${age(queue.last_ack, queue.time)} ago`} />
          <${Figure} label="Scheduled" value=${count(queue.scheduled + queue.backing_off)} note=${queue.next_due && `next in ${age(queue.time, queue.next_due)}`} />
          <${Figure} label="Oldest" value=${age(queue.oldest, queue.time)} />
          <${Figure} label="Consumers" value=${count(queue.consumers)} />
        </dl>
        <${TrafficCharts} history=${history} />
        <${Consumers} queue=${queue} offset=${offsetOf(query)} onChange=${refresh} />
        <${Slices} queue=${queue} />
        <div class="columns"><${Totals} queue=${queue} /><${Policy} queue=${queue} /></div>`}
    <//>`;
}
