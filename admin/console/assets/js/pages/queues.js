// The broker searches, sorts and pages, so the list costs the browser the same at any number of queues.
import { useState } from "preact/hooks";
import * as api from "../api.js";
import { age, bytes, count, rate } from "../format.js";
import { html } from "../html.js";
import { latestRate, QUICK_MS, sentIn, useHistory, useLoad } from "../live.js";
import { Badge, Card, Choice, Empty, Page, QueueLink, Search, Status, textOf } from "../parts/basics.js";
import { Confirm } from "../parts/dialog.js";
import { figure, PAGE_ROWS, Pager, Table } from "../parts/table.js";
import { go, offsetOf, refine } from "../router.js";

const KINDS = [["", "All"], ["queue", "Queues"], ["subscription", "Subscriptions"], ["temporary", "Temporary"]];

/** @param {{ onClose: () => void }} props */
function NewQueue({ onClose }) {
  /** @param {FormData} fields */
  async function create(fields) {
    const { name } = await api.createQueue(textOf(fields, "name").trim(), fields.has("paused"));
    go(["queues", name]);
  }
  return html`
    <${Confirm} title="New queue" verb="Create" action=${create} onClose=${onClose}>
      <label>Name<input name="name" required autocomplete="off" autocapitalize="off" spellcheck=${false} /></label>
      <label class="check"><input type="checkbox" name="paused" />Start paused, so that consumers get nothing until it is resumed</label>
    <//>`;
}

/** @param {import("../live.js").History<API.QueueList>} history @returns {import("../parts/table.js").Column<API.Queue>[]} */
function columns(history) {
  const now = history.at(-1)?.value.time;
  /** @param {API.Queue} queue @param {(counters: API.Counters) => number} counter */
  const rateOf = (queue, counter) =>
    figure(rate(latestRate(history, ({ queues }) => {
      const then = queues.find(({ name }) => name === queue.name);
      return then && counter(then.counters);
    })));
  return [
    { title: "Name", order: "name", cell: (q) => html`
      <div class="row">
        <${QueueLink} name=${q.name} />
        ${q.kind !== "queue" && html`<${Badge}>${q.kind}<//>`}
        ${q.paused && html`<${Badge} tone="warn">paused<//>`}
        ${q.ready > 0 && q.consumers === 0 && html`<${Badge} tone="warn">no consumer<//>`}
      </div>` },
    { title: "Depth", kind: "number", order: "-depth", cell: (q) => figure(count(q.depth)) },
    { title: "In flight", kind: "number", wide: true, order: "-in_flight", cell: (q) => figure(count(q.in_flight)) },
    { title: "Oldest", kind: "number", order: "-oldest", cell: (q) => figure(age(q.oldest, now)) },
    { title: "Consumers", kind: "number", wide: true, order: "-consumers", cell: (q) => figure(count(q.consumers)) },
    { title: "In", kind: "number", wide: true, cell: (q) => rateOf(q, sentIn) },
    { title: "Out", kind: "number", wide: true, cell: (q) => rateOf(q, (counters) => counters.acknowledged) },
    { title: "Size", kind: "number", wide: true, order: "-bytes", cell: (q) => figure(bytes(q.bytes)) },
  ];
}

/** @param {{ query: URLSearchParams }} props */
export function QueuesPage({ query }) {
  const [search, kind, sort, offset] = [query.get("search") ?? "", query.get("kind") ?? "", query.get("sort") ?? "name", offsetOf(query)];
  const list = useLoad(
    (signal) => api.queues({ search, kind, sort, offset, limit: PAGE_ROWS }, signal), [search, kind, sort, offset], QUICK_MS);
  const { data } = list;
  const history = useHistory(data, data?.time, 2);
  const [creating, setCreating] = useState(false);
  return html`
    <${Page} title="Queues" badges=${data && html`<${Badge}>${count(data.total)}<//>`}
      actions=${html`<button class="primary" onClick=${() => setCreating(true)}>New queue</button>`}>
      <div class="row toolbar">
        <${Search} label="Search queues" value=${search} onChange=${(/** @type {string} */ search) => refine({ search, offset: undefined })} />
        <${Choice} label="Kind" options=${KINDS} value=${kind} onChange=${(/** @type {string} */ kind) => refine({ kind, offset: undefined })} />
      </div>
      <${Status} of=${list} />
      ${data && html`
        <${Card}>
          ${data.total === 0
            ? html`<${Empty} title=${search || kind ? "No queue matches" : "No queues yet"}>A queue is made when a client first uses its name.<//>`
            : html`
              <${Table} label="Queues" columns=${columns(history)} rows=${data.queues} keyOf=${(/** @type {API.Queue} */ q) => q.name} sort=${sort} />
              <${Pager} offset=${offset} shown=${data.queues.length} total=${data.total} />`}
        <//>`}
      ${creating && html`<${NewQueue} onClose=${() => setCreating(false)} />`}
    <//>`;
}
