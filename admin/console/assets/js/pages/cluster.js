import * as api from "../api.js";
import { capital, compact, count, plural, rate } from "../format.js";
import { html } from "../html.js";
import { latestRate, QUICK_MS, useHistory, useLoad } from "../live.js";
import { Badge, Bar, Card, Empty, Page, Status } from "../parts/basics.js";
import { Chart } from "../parts/chart.js";
import { figure, Table } from "../parts/table.js";

/** @typedef {import("../live.js").History<API.Cluster>} History */
/** @typedef {{ from: string, to: string, total: number, perSecond: number | null }} Flow */

const TONES = { alive: "good", suspect: "warn", draining: "info", dead: "bad" };
const CHARTED_NODES = 6;
const [WIDTH, HEIGHT] = [480, 300];

/** @param {API.Cluster} cluster @param {string} name */
const nodeNamed = (cluster, name) => cluster.nodes.find((node) => node.name === name);

/** @param {History} history @returns {Flow[]} */
function flowsOf(history) {
  return (history.at(-1)?.value.nodes ?? []).flatMap(({ name, flows = [] }) =>
    flows.filter(({ sent }) => sent > 0).map(({ peer, sent }) => ({
      from: name,
      to: peer,
      total: sent,
      perSecond: latestRate(history, (then) => nodeNamed(then, name)?.flows?.find((flow) => flow.peer === peer)?.sent),
    })));
}

/** An arrow that bends to its right, so that the two directions between a pair stay apart.
 * @param {{ from: number[], to: number[], gap: number, flow: Flow, busiest: number }} props */
function Arrow({ from: [x1, y1], to: [x2, y2], gap, flow, busiest }) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  const [alongX, alongY] = [(x2 - x1) / length, (y2 - y1) / length];
  /** @param {number} along @param {number} aside */
  const at = (along, aside) => [x1 + alongX * along - alongY * aside, y1 + alongY * along + alongX * aside];
  const [labelX, labelY] = at(length / 2, 20);
  return html`
    <g class=${flow.perSecond ? "flow moving" : "flow"}>
      <title>${flow.from} to ${flow.to}: ${rate(flow.perSecond)}, ${count(flow.total)} in all</title>
      <path d="M${at(gap, 9)} Q${at(length / 2, 30)} ${at(length - gap - 9, 10)}" stroke-width=${1.5 + (2.5 * (flow.perSecond ?? 0)) / busiest} />
      <polygon points="${at(length - gap, 8)} ${at(length - gap - 11, 17)} ${at(length - gap - 14, 5)}" />
      ${Boolean(flow.perSecond) && html`<text x=${labelX} y=${labelY + 4}>${rate(flow.perSecond)}</text>`}
    </g>`;
}

/** The nodes on a ring, each with its backlog. @param {{ nodes: API.Node[], flows: Flow[] }} props */
function FlowMap({ nodes, flows }) {
  const radius = Math.min(40, 260 / nodes.length);
  const start = nodes.length === 2 ? Math.PI : -Math.PI / 2;
  const points = nodes.map((_, i) => start + (2 * Math.PI * i) / nodes.length).map((angle) => [Math.cos(angle), Math.sin(angle)]);
  /** Stretches the ring to fill the picture. @param {number[]} point @param {number} axis @param {number} size */
  function fit(point, axis, size) {
    const [least, most] = [Math.min, Math.max].map((pick) => pick(...points.map((p) => p[axis])));
    const margin = radius + (axis === 0 ? 40 : 8);
    return most - least < 0.01 ? size / 2 : margin + ((point[axis] - least) / (most - least)) * (size - 2 * margin);
  }
  const places = new Map(nodes.map(({ name }, i) => [name, [fit(points[i], 0, WIDTH), fit(points[i], 1, HEIGHT)]]));
  const busiest = Math.max(1, ...flows.map(({ perSecond }) => perSecond ?? 0));
  return html`
    <svg class="map" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Nodes, their backlog, and the flow between them">
      ${flows.filter(({ from, to }) => from !== to && places.has(to)).map((flow) => html`
        <${Arrow} key="${flow.from} ${flow.to}" from=${places.get(flow.from)} to=${places.get(flow.to)} gap=${radius + 4} flow=${flow} busiest=${busiest} />`)}
      ${nodes.map(({ name, state, backlog }) => html`
        <g key=${name} class="member ${TONES[state]}" transform="translate(${places.get(name)}) scale(${radius / 40})">
          <title>${name}: ${state}, ${plural(backlog, "message")}</title>
          <circle r="40" />
          <text class="backlog" y="1">${compact(backlog)}</text>
          <text y="17">${name.length > 10 ? `…${name.slice(-9)}` : name}</text>
        </g>`)}
    </svg>`;
}

/** @param {{ shard?: API.Shard }} props */
const Replicas = ({ shard }) => !shard ? html`<span class="faint">none elsewhere</span>` : html`
  <div class="row">
    ${!shard.leader && html`<${Badge} tone="bad">no leader<//>`}
    ${shard.replicas?.map(({ node, learner, lag }) => html`
      <${Badge} tone=${learner ? "info" : undefined}>
        <bdi>${node}</bdi>${node === shard.leader && " leads"}${learner && " catching up"}${lag > 0 && ` · ${count(lag)} behind`}
      <//>`)}
  </div>`;

/** @param {{ cluster: API.Cluster, flows: Flow[] }} props */
function Nodes({ cluster: { nodes, self }, flows }) {
  const deepest = Math.max(...nodes.map(({ backlog }) => backlog));
  /** @param {"from" | "to"} end @returns {(node: API.Node) => import("preact").ComponentChildren} */
  const flowAt = (end) => ({ name }) => figure(rate(flows.reduce((sum, flow) => sum + (flow[end] === name ? flow.perSecond ?? 0 : 0), 0)));
  /** @type {import("../parts/table.js").Column<API.Node>[]} */
  const columns = [
    { title: "Node", cell: (n) => html`<bdi class="name">${n.name}</bdi><small>${[n.name === self && "this node", n.zone, n.address].filter(Boolean).join(" · ")}</small>` },
    { title: "State", cell: (n) => html`<${Badge} tone=${TONES[n.state]}>${capital(n.state)}<//>` },
    { title: "Backlog", kind: "number", cell: (n) => html`${figure(count(n.backlog))}<${Bar} value=${n.backlog} of=${deepest} />` },
    { title: "Consumers", kind: "number", wide: true, cell: (n) => figure(count(n.consumers)) },
    { title: "Gives", kind: "number", wide: true, cell: flowAt("from") },
    { title: "Takes", kind: "number", wide: true, cell: flowAt("to") },
    { title: "Copies of its data", wide: true, cell: (n) => html`<${Replicas} shard=${n.shard} />` },
  ];
  return html`<${Card}><${Table} label="Nodes" columns=${columns} rows=${nodes} keyOf=${(/** @type {API.Node} */ n) => n.name} /><//>`;
}

export function ClusterPage() {
  const loaded = useLoad(api.cluster, [], QUICK_MS);
  const cluster = loaded.data;
  const history = useHistory(cluster);
  const flows = flowsOf(history);
  const charted = cluster?.nodes.toSorted((a, b) => b.backlog - a.backlog).slice(0, CHARTED_NODES).map(({ name }) => name).sort();
  const series = charted?.map((name) => ({ label: name, values: history.map(({ value }) => nodeNamed(value, name)?.backlog ?? null) }));
  return html`
    <${Page} title="Cluster" badges=${cluster && html`<${Badge}>${plural(cluster.nodes.length, "node")}<//>`}>
      <${Status} of=${loaded} />
      ${cluster && html`
        <p class="notice ${cluster.failures_tolerated > 0 ? "good" : cluster.nodes.length > 1 ? "warn" : "info"}">${capital(cluster.safety)}</p>
        ${cluster.warnings?.map((warning) => html`<p class="notice warn">${capital(warning)}</p>`)}
        <div class="columns">
          <${Card} title="Flow between nodes" aside=${html`<span class="muted">Work moves to idle consumers</span>`}>
            ${cluster.nodes.length > 1
              ? html`<${FlowMap} nodes=${cluster.nodes} flows=${flows} />`
              : html`<${Empty} title="This node runs alone">Start nodes with <code>--cluster</code> and <code>--join</code> to share the work.<//>`}
          <//>
          <${Chart} title="Backlog" history=${history} series=${series} format=${count} />
        </div>
        <${Nodes} cluster=${cluster} flows=${flows} />`}
    <//>`;
}
