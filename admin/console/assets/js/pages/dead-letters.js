import { useState } from "preact/hooks";
import * as api from "../api.js";
import { age, count, plural } from "../format.js";
import { html } from "../html.js";
import { SLOW_MS, useLoad } from "../live.js";
import { Card, Empty, Page, QueueLink, Status } from "../parts/basics.js";
import { JobDialog } from "../parts/job.js";
import { Table } from "../parts/table.js";
import { link } from "../router.js";

/** Grouping reads the whole queue, so it is repeated seldom. */
const REGROUP_MS = 15_000;

const REASONS = new Map([
  ["delivery-limit", "Consumers failed it until the delivery limit was reached."],
  ["rejected", "A consumer rejected it."],
  ["expired", "Its time to live ran out before it was consumed."],
  ["overflow", "Its queue was full, and made room for newer messages."],
  ["", "It was sent here directly, so there is nowhere to retry it."],
]);

/** @param {string} reason */
export const explainReason = (reason) => REASONS.get(reason) ?? `The reason given is: ${reason}`;

/** @param {{ queue: API.Queue, now: string, onPlan: (plan: import("../parts/job.js").Plan) => void }} props */
function DeadLetterQueue({ queue: { name, depth }, now, onPlan }) {
  const summary = useLoad((signal) => api.deadLetters(name, signal), [depth], REGROUP_MS);
  /** @param {api.Action} action @param {API.DeadLetterGroup} group */
  const plan = (action, { reason, origin }) => () =>
    onPlan({ queue: name, action, job: { reason, origin }, subject: `“${reason}” letters from ${origin}` });
  /** @type {import("../parts/table.js").Column<API.DeadLetterGroup>[]} */
  const columns = [
    { title: "Reason", cell: (g) => html`<b>${g.reason || "none"}</b><small class="wide">${REASONS.get(g.reason)}</small>` },
    { title: "From", cell: (g) => g.origin && html`<${QueueLink} name=${g.origin} />` },
    { title: "Messages", kind: "number", cell: (g) => count(g.count) },
    { title: "Newest", kind: "number", wide: true, cell: (g) => age(g.newest, now) },
    { title: "Oldest", kind: "number", wide: true, cell: (g) => age(g.oldest, now) },
    // An empty condition matches everything, so only a group with both can be acted on as one.
    { title: "", kind: "controls", cell: (g) => html`
      <a class="button" href=${link(["queues", name, "messages"], { reason: g.reason, origin: g.origin })}>Inspect</a>
      ${g.reason && g.origin && html`
        <button onClick=${plan("retry", g)}>Retry</button>
        <button class="danger" onClick=${plan("delete", g)}>Delete</button>`}` },
  ];
  const retryAll = () => onPlan({ queue: name, action: "retry", job: { all: true }, subject: "all dead letters" });
  return html`
    <${Card} title=${html`<${QueueLink} name=${name} /> <small>${plural(depth, "message")}</small>`}
      aside=${html`<button class="primary" onClick=${retryAll}>Retry all</button>`}>
      <${Status} of=${summary} />
      ${summary.data && html`
        <${Table} label="Dead letters in ${name}" columns=${columns} rows=${summary.data.groups}
          keyOf=${(/** @type {API.DeadLetterGroup} */ g) => `${g.reason}\n${g.origin}`} />`}
      ${summary.data?.truncated && html`<p class="foot">Only the head of this deep queue was counted. Retry and delete cover all of it.</p>`}
    <//>`;
}

export function DeadLettersPage() {
  const list = useLoad(api.deadLetterQueues, [], SLOW_MS);
  const [plan, setPlan] = useState(/** @type {import("../parts/job.js").Plan | undefined} */ (undefined));
  const filled = list.data?.queues.filter(({ depth }) => depth > 0);
  function closeJob() {
    setPlan(undefined);
    list.refresh();
  }
  return html`
    <${Page} title="Dead letters">
      <${Status} of=${list} />
      ${filled?.map((queue) => html`<${DeadLetterQueue} key=${queue.name} queue=${queue} now=${list.data?.time} onPlan=${setPlan} />`)}
      ${filled?.length === 0 && html`
        <${Card}><${Empty} title="No dead letters">Messages that fail, are rejected or expire turn up here, grouped by reason.<//><//>`}
      ${plan && html`<${JobDialog} plan=${plan} onClose=${closeJob} />`}
    <//>`;
}
