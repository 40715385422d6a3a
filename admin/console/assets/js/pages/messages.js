// The message browser. It loads on request only, so that rows stay put while one reads and picks them.
import { useState } from "preact/hooks";
import * as api from "../api.js";
import { age, bytes, count, moment, plural } from "../format.js";
import { html } from "../html.js";
import { ONCE, useLoad } from "../live.js";
import { Badge, Card, Empty, Page, Status, submitted, textOf } from "../parts/basics.js";
import { preview } from "../parts/body.js";
import { Icon } from "../parts/icon.js";
import { JobButtons, JobDialog } from "../parts/job.js";
import { figure, PAGE_ROWS, Pager, Table } from "../parts/table.js";
import { link, offsetOf, refine } from "../router.js";

/** A dead letter's count starts again, so the one that matters is in its annotations. @param {API.Message} m */
export const failuresOf = (m) => Number(m.annotations?.["x-opt-dead-letter-deliveries"]) || m.delivery_count;

/** @param {{ queue: string, messages: API.Message[], now?: string, picked: string[], onPick: (ids: string[]) => void }} props */
function MessageTable({ queue, messages, now, picked, onPick }) {
  const all = picked.length === messages.length;
  /** @param {string} id */
  const toggle = (id) => onPick(picked.includes(id) ? picked.filter((other) => other !== id) : [...picked, id]);
  /** @type {import("../parts/table.js").Column<API.Message>[]} */
  const columns = [
    {
      kind: "tick",
      title: html`<input type="checkbox" aria-label="Select all on this page" checked=${all} onChange=${() => onPick(all ? [] : messages.map(({ id }) => id))} />`,
      cell: ({ id }) => html`<input type="checkbox" aria-label="Select ${id}" checked=${picked.includes(id)} onChange=${() => toggle(id)} />`,
    },
    { title: "Message", cell: (m) => html`
      <a class="preview" href=${link(["queues", queue, "messages", m.id])}>${preview(m.body)}</a>
      <small class="row">
        ${m.in_flight && html`<${Badge} tone="info">in flight<//>`}
        ${m.dead_letter && html`<${Badge} tone="warn">${m.dead_letter.reason}<//><span>from <bdi>${m.dead_letter.queue}</bdi></span>`}
        ${!m.dead_letter && html`<span>${m.message_id ?? m.id}</span>`}
      </small>` },
    { title: "Node", wide: true, cell: (m) => html`<bdi>${m.node}</bdi>` },
    { title: "Failures", kind: "number", wide: true, cell: (m) => figure(count(failuresOf(m))) },
    { title: "Size", kind: "number", wide: true, cell: (m) => bytes(m.size) },
    { title: "Age", kind: "number", cell: (m) => html`<span title=${moment(m.arrived)}>${age(m.arrived, now)}</span>` },
  ];
  return html`<${Table} label="Messages" columns=${columns} rows=${messages} keyOf=${(/** @type {API.Message} */ m) => m.id} />`;
}

/** @param {{ name: string, query: URLSearchParams, now?: string }} props */
export function MessagesPage({ name, query, now }) {
  const [selector, reason, origin] = ["selector", "reason", "origin"].map((key) => query.get(key) || undefined);
  const offset = offsetOf(query);
  // The filter travels with its rows, so a job always means what is on show.
  const page = useLoad(async (signal) => {
    const filter = { selector, reason, origin };
    return { filter, ...(await api.messages(name, { ...filter, offset, limit: PAGE_ROWS, body_bytes: 512 }, signal)) };
  }, [selector, reason, origin, offset], ONCE);
  const [ticked, setTicked] = useState(/** @type {string[]} */ ([]));
  const [plan, setPlan] = useState(/** @type {import("../parts/job.js").Plan | undefined} */ (undefined));

  const data = page.error ? undefined : page.data;
  const picked = ticked.filter((id) => data?.messages.some((m) => m.id === id));
  const filtered = Object.values(data?.filter ?? {}).some(Boolean);
  const subject = picked.length ? plural(picked.length, "selected message") : filtered ? "all matching messages" : "all messages";
  const job = picked.length ? { ids: picked } : filtered ? { ...data?.filter } : { all: true };
  const filter = submitted((fields) => {
    refine({ selector: textOf(fields, "selector").trim(), offset: undefined });
    page.refresh();
  });
  function closeJob() {
    setPlan(undefined);
    page.refresh();
  }
  return html`
    <${Page} title="Messages" trail=${[["Queues", link(["queues"])], [name, link(["queues", name])]]}
      actions=${html`<button onClick=${page.refresh}>Refresh</button><a class="button" href=${api.url(["queues", name, "export"])} download>Export</a>`}>
      <form class="row toolbar" onSubmit=${filter}>
        <label class="search grow">
          <${Icon} name="search" />
          <input type="search" name="selector" aria-label="Selector" defaultValue=${selector} spellcheck=${false} autocapitalize="off"
            placeholder="Selector, such as region = 'eu' AND amount > 100" />
        </label>
        <button>Filter</button>
        ${(reason || origin) && html`
          <button type="button" title="Remove this filter" onClick=${() => refine({ reason: undefined, origin: undefined, offset: undefined })}>
            <span>${reason}${origin && html` from <bdi>${origin}</bdi>`}</span><${Icon} name="close" />
          </button>`}
      </form>
      <${Status} of=${page} />
      ${data && html`
        <${Card}>
          ${data.messages.length === 0
            ? html`<${Empty} title=${filtered ? "No message matches" : offset ? "No more messages" : "This queue is empty"} />`
            : html`
              <header>
                <span class="muted" role="status">With ${subject}</span>
                <div class="row">
                  <${JobButtons} retry=${data.messages.some((m) => m.dead_letter)}
                    onPick=${(/** @type {api.Action} */ action) => setPlan({ queue: name, action, job, subject })} />
                </div>
              </header>
              <${MessageTable} queue=${name} messages=${data.messages} now=${now} picked=${picked} onPick=${setTicked} />`}
          <${Pager} offset=${offset} shown=${data.messages.length} next=${data.next} />
        <//>`}
      ${plan && html`<${JobDialog} plan=${plan} onClose=${closeJob} />`}
    <//>`;
}
