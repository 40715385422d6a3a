import { useState } from "preact/hooks";
import * as api from "../api.js";
import { count, rate } from "../format.js";
import { html } from "../html.js";
import { latestRate, QUICK_MS, useHistory, useLoad } from "../live.js";
import { Badge, Card, Empty, Page, QueueLink, Search, Status } from "../parts/basics.js";
import { Confirm } from "../parts/dialog.js";
import { figure, PagedTable } from "../parts/table.js";
import { link, offsetOf, refine } from "../router.js";

const NAMED_SUBSCRIPTIONS = 3;

/** @param {{ names: string[] }} props */
const Subscriptions = ({ names }) => html`
  ${names.length === 0 && html`<span class="faint">none</span>`}
  ${names.slice(0, NAMED_SUBSCRIPTIONS).map((name) => html`<div><${QueueLink} name=${name} /></div>`)}
  ${names.length > NAMED_SUBSCRIPTIONS && html`
    <small><a href=${link(["queues"], { kind: "subscription" })}>and ${count(names.length - NAMED_SUBSCRIPTIONS)} more</a></small>`}`;

/** @param {{ query: URLSearchParams }} props */
export function TopicsPage({ query }) {
  const list = useLoad(api.topics, [], QUICK_MS);
  const history = useHistory(list.data, undefined, 2);
  const [deleting, setDeleting] = useState("");
  const search = query.get("search") ?? "";
  const topics = list.data?.topics.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
  /** @type {import("../parts/table.js").Column<API.Topic>[]} */
  const columns = [
    { title: "Name", cell: (t) => html`<div class="row"><bdi class="name">${t.name}</bdi>${t.temporary && html`<${Badge}>temporary<//>`}</div>` },
    { title: "Subscriptions", wide: true, cell: (t) => html`<${Subscriptions} names=${t.subscriptions ?? []} />` },
    { title: "Rate", kind: "number", wide: true,
      cell: (t) => figure(rate(latestRate(history, (then) => then.topics.find(({ name }) => name === t.name)?.published))) },
    { title: "Published", kind: "number", cell: (t) => figure(count(t.published)) },
    { title: "To nobody", kind: "number", cell: (t) => figure(count(t.unrouted)) },
    { title: "", kind: "controls", cell: (t) => html`
      <a class="button" href=${link(["send"], { to: `/topic/${t.name}` })}>Send</a>
      <button class="danger" onClick=${() => setDeleting(t.name)}>Delete</button>` },
  ];
  return html`
    <${Page} title="Topics" badges=${topics && html`<${Badge}>${count(topics.length)}<//>`}>
      <div class="row toolbar">
        <${Search} label="Search topics" value=${search} onChange=${(/** @type {string} */ search) => refine({ search, offset: undefined })} />
      </div>
      <${Status} of=${list} />
      ${topics && html`
        <${Card}>
          ${topics.length
            ? html`<${PagedTable} label="Topics" columns=${columns} rows=${topics} offset=${offsetOf(query)} keyOf=${(/** @type {API.Topic} */ t) => t.name} />`
            : html`<${Empty} title=${search ? "No topic matches" : "No topics yet"}>A topic is made when a client first uses <code>/topic/NAME</code>.<//>`}
        <//>`}
      ${deleting && html`
        <${Confirm} title="Delete this topic?" verb="Delete" danger action=${() => api.deleteTopic(deleting).then(list.refresh)} onClose=${() => setDeleting("")}>
          <p>This removes <bdi>${deleting}</bdi> for good, with its subscriptions and their messages. Wildcard subscriptions stay.</p>
        <//>`}
    <//>`;
}
