import * as api from "../api.js";
import { age, bytes, count, plural, rate } from "../format.js";
import { html } from "../html.js";
import { latestRate, sentIn, SLOW_MS, useLoad } from "../live.js";
import { Bar, Card, Empty, Figure, Page, QueueLink, Status } from "../parts/basics.js";
import { TrafficCharts } from "../parts/chart.js";
import { StateBadge } from "../parts/diagnosis.js";
import { link } from "../router.js";

const EXAMINED = 6;
const GRAVITY = ["stuck", "slow"];

/** Diagnoses the deepest queues and those that have waited longest: a stuck one soon is one or the other.
 * @param {AbortSignal} signal */
async function examine(signal) {
  const [deepest, oldest] = await Promise.all(["-depth", "-oldest"].map((sort) => api.queues({ sort, limit: EXAMINED }, signal)));
  const suspects = new Map([...oldest.queues, ...deepest.queues].filter(({ depth }) => depth > 0).map((queue) => [queue.name, queue]));
  // A queue may go away before it is asked; the others still count.
  const answers = await Promise.allSettled(
    [...suspects.values()].map(async (queue) => ({ queue, diagnosis: await api.why(queue.name, signal) })));
  const troubled = answers
    .flatMap((answer) => (answer.status === "fulfilled" && GRAVITY.includes(answer.value.diagnosis.state) ? [answer.value] : []))
    .sort((a, b) => GRAVITY.indexOf(a.diagnosis.state) - GRAVITY.indexOf(b.diagnosis.state));
  return { troubled, total: deepest.total, time: deepest.time };
}

function Attention() {
  const examined = useLoad(examine, [], SLOW_MS);
  const { data } = examined;
  return html`
    <${Card} title="Needs attention" aside=${html`<a href=${link(["queues"], { sort: "-oldest" })}>All queues by age</a>`}>
      <${Status} of=${examined} />
      ${data?.total === 0 && html`
        <${Empty} title="No queues yet">They are made on first use. <a href=${link(["send"])}>Send a message</a> to make one.<//>`}
      ${data && data.total > 0 && data.troubled.length === 0 && html`
        <${Empty} title="Nothing looks stuck">None of the deepest or longest-waiting queues needs you.<//>`}
      <ul class="attention">
        ${data?.troubled.map(({ queue, diagnosis }) => html`
          <li key=${queue.name}>
            <${StateBadge} state=${diagnosis.state} />
            <div><${QueueLink} name=${queue.name} /><p>${diagnosis.summary}</p></div>
            <div class="number">${plural(queue.depth, "message")}<small>oldest ${age(queue.oldest, data.time)}</small></div>
          </li>`)}
      </ul>
    <//>`;
}

/** @param {{ title: string, node: string, used: number, of: number, note: string }} props */
const Gauge = ({ title, node, used, of, note }) => html`
  <${Card} title=${html`${title} <small>on <bdi>${node}</bdi></small>`} aside=${html`<span><b>${bytes(used)}</b> <small>${note}</small></span>`}>
    <${Bar} value=${used} of=${of} />
  <//>`;

/** @param {{ history: import("../live.js").History<API.Overview> }} props */
export function OverviewPage({ history }) {
  const now = history.at(-1)?.value;
  return html`
    <${Page} title="Overview">
      <${Status} of=${{ data: now }} />
      ${now && html`
        <dl class="figures">
          <${Figure} label="Messages" value=${count(now.depth)} note=${bytes(now.bytes)} />
          <${Figure} label="In" value=${rate(latestRate(history, ({ counters }) => sentIn(counters)))} note="${count(sentIn(now.counters))} in all" />
          <${Figure} label="Out" value=${rate(latestRate(history, ({ counters }) => counters.acknowledged))} note="${count(now.counters.acknowledged)} in all" />
          <${Figure} label="Dead-lettered" value=${count(now.counters.dead_lettered)} note="${count(now.counters.expired)} expired" />
          <${Figure} label="Queues" value=${count(now.queues)} note=${plural(now.topics, "topic")} />
          <${Figure} label="Connections" value=${count(now.connections)} note=${plural(now.consumers, "consumer")} />
        </dl>
        <${TrafficCharts} history=${history} />
        <${Attention} />
        <div class="columns">
          <${Gauge} title="Messages in memory" node=${now.node} used=${now.memory_bytes} of=${now.memory_limit} note="process limit ${bytes(now.memory_limit)}" />
          ${now.disk_free_bytes >= 0 && html`
            <${Gauge} title="Data on disk" node=${now.node} used=${now.disk_bytes} of=${now.disk_bytes + now.disk_free_bytes} note="${bytes(now.disk_free_bytes)} free" />`}
        </div>`}
    <//>`;
}
