import * as api from "../api.js";
import { age, capital, count, duration, rate } from "../format.js";
import { html } from "../html.js";
import { latestRate, QUICK_MS, useAction, useHistory, useLoad } from "../live.js";
import { Badge, Card, Empty, Facts, Page, Problem, QueueLink, Status } from "../parts/basics.js";
import { figure } from "../parts/table.js";

const TONES = { running: "good", connecting: "info", blocked: "warn", paused: "warn", retrying: "bad" };

/** @param {{ bridge: API.Bridge, perSecond: number | null, now?: string, onChange: () => void }} props */
function Bridge({ bridge: b, perSecond, now, onChange }) {
  const { error, run } = useAction();
  const paused = b.state === "paused";
  const troubled = b.state === "retrying" || b.state === "blocked";
  const toggle = () => run(() => api.setBridgePaused(b.name, !paused).then(onChange));
  return html`
    <${Card} title=${html`<bdi>${b.name}</bdi> <${Badge} tone=${TONES[b.state]}>${capital(b.state)}<//> <small>for ${age(b.since, now)}</small>`}
      aside=${html`<button onClick=${toggle}>${paused ? "Resume" : "Pause"}</button>`}>
      <${Problem} error=${error} />
      ${troubled && b.last_error && html`<p class="notice bad">${capital(b.last_error)}</p>`}
      <${Facts} rows=${[
        [b.direction === "push" ? "Pushes" : "Pulls", html`<bdi>${b.from}</bdi> → <bdi>${b.to}</bdi>`],
        ["Far broker", b.url],
        ["Queue here", b.queue && html`<${QueueLink} name=${b.queue} />`],
        ["Runs on", b.node],
        ["Backlog", figure(count(b.backlog))],
        ["Lag", figure(duration(b.lag_seconds))],
        ["Forwarded", figure(count(b.forwarded))],
        ["Rate", figure(rate(perSecond))],
        ["Rejected", figure(count(b.rejected))],
        ["Reconnects", figure(count(b.reconnects))],
        ["Last error", b.last_error && !troubled ? `${b.last_error} (${age(b.last_error_at, now)} ago)` : undefined],
      ]} />
    <//>`;
}

/** @param {{ now?: string }} props */
export function BridgesPage({ now }) {
  const list = useLoad(api.bridges, [], QUICK_MS);
  const history = useHistory(list.data, undefined, 2);
  const bridges = list.data && (list.data.bridges ?? []);
  return html`
    <${Page} title="Bridges">
      <${Status} of=${list} />
      ${bridges?.length === 0 && html`
        <${Card}><${Empty} title="No bridges">A bridge moves messages to or from another AMQP 1.0 broker. See <code>waggle bridge --help</code>.<//><//>`}
      <div class="columns top">
        ${bridges?.map((bridge) => html`
          <${Bridge} key=${bridge.name} bridge=${bridge} now=${now} onChange=${list.refresh}
            perSecond=${latestRate(history, (then) => then.bridges?.find(({ name }) => name === bridge.name)?.forwarded)} />`)}
      </div>
    <//>`;
}
