import { capital } from "../format.js";
import { html } from "../html.js";
import { Badge, CopyButton } from "./basics.js";

const TONES = { stuck: "bad", slow: "warn", waiting: "info", flowing: "good", empty: "", note: "" };

/** @param {{ state: keyof typeof TONES }} props */
export const StateBadge = ({ state }) => html`<${Badge} tone=${TONES[state]}>${capital(state)}<//>`;

/** @param {{ step: API.Step }} props */
const Step = ({ step: { text, command } }) => html`
  <li>
    ${text}
    ${command && html`<div class="command"><code>${command}</code><${CopyButton} text=${command} label="Copy the command" /></div>`}
  </li>`;

/** @param {{ finding: API.Finding, titled: boolean }} props */
const Finding = ({ finding: { severity, summary, evidence, steps }, titled }) => html`
  <div class="finding">
    ${titled && html`<h3><${StateBadge} state=${severity} /> ${summary}</h3>`}
    ${evidence?.length > 0 && html`<div><h4>Evidence</h4><ul>${evidence.map((line) => html`<li>${line}</li>`)}</ul></div>`}
    ${steps?.length > 0 && html`<div><h4>What to do</h4><ul>${steps.map((step) => html`<${Step} step=${step} />`)}</ul></div>`}
  </div>`;

/** @param {{ of: API.Diagnosis }} props */
export const Diagnosis = ({ of: { state, summary, findings } }) => html`
  <section class="card diagnosis ${TONES[state]}" aria-label="Diagnosis">
    <h2><${StateBadge} state=${state} /> ${summary}</h2>
    ${findings?.map((finding) => html`<${Finding} finding=${finding} titled=${finding.summary !== summary} />`)}
  </section>`;
