// A bulk job: counted in a dry run, confirmed, then followed to its end.
import { useEffect, useRef, useState } from "preact/hooks";
import * as api from "../api.js";
import { capital, count, plural } from "../format.js";
import { html } from "../html.js";
import { ONCE, useAction, useLoad } from "../live.js";
import { Problem, submitted, textOf } from "./basics.js";
import { DestinationInput } from "./destination.js";
import { Dialog } from "./dialog.js";

/** @typedef {{ queue: string, action: api.Action, job: API.Job, subject: string }} Plan subject completes "Retry …" */

const WORDS = {
  retry: { done: "Retried", effect: "Each goes back to the queue that it came from." },
  move: { done: "Moved", effect: "Each leaves this queue and reaches the other in one step." },
  copy: { done: "Copied", effect: "The originals stay where they are." },
  delete: { done: "Deleted", effect: "This cannot be undone." },
};

/** @param {{ progress?: API.Progress }} props */
const Remarks = ({ progress }) => progress && html`
  ${progress.skipped > 0 && html`<p class="notice warn">${plural(progress.skipped, "message")} left alone.</p>`}
  ${progress.unreachable && html`<p class="notice warn">This lacks ${progress.unreachable.join(", ")}, which did not answer.</p>`}
  ${progress.notes?.map((note) => html`<p class="muted">${capital(note)}</p>`)}`;

/** @param {{ plan: Plan, onStart: (to: string) => void, onClose: () => void }} props */
function Question({ plan: { queue, action, job }, onStart, onClose }) {
  const needsTarget = action === "move" || action === "copy";
  // The target is not known yet, so a move or a copy is counted by browsing: as a dry run of deleting.
  const { data: counted, error } = useLoad(
    (signal) => api.runJob(queue, needsTarget ? "delete" : action, { ...job, dry_run: true }, () => {}, signal), [], ONCE);
  return html`
    <form class="stack" onSubmit=${submitted((fields) => onStart(textOf(fields, "to")))}>
      <p role="status">
        ${counted ? html`<strong>${plural(counted.processed, "message")}</strong> in <bdi>${queue}</bdi>.` : !error && "Counting…"}
        ${" "}${WORDS[action].effect}
      </p>
      <${Remarks} progress=${counted} />
      <${Problem} error=${error} />
      ${needsTarget && html`<${DestinationInput} />`}
      <footer>
        <button type="button" onClick=${onClose}>Cancel</button>
        <button class=${action === "delete" ? "danger solid" : "primary"} disabled=${counted?.processed === 0}>${capital(action)}</button>
      </footer>
    </form>`;
}

/** @param {{ plan: Plan, to: string, onClose: () => void }} props */
function Run({ plan: { queue, action, job }, to, onClose }) {
  const [progress, setProgress] = useState(/** @type {API.Progress | undefined} */ (undefined));
  const { error, run } = useAction();
  const button = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    const stopper = new AbortController();
    run(() => api.runJob(queue, action, { ...job, to }, setProgress, stopper.signal));
    button.current?.focus();
    return () => stopper.abort();
  }, []);
  const running = !progress?.done && !error;
  const processed = progress?.processed ?? 0;
  return html`
    <div class="stack">
      ${running && html`<progress aria-label="Progress" ...${progress?.total ? { max: progress.total, value: processed } : {}} />`}
      <p role="status" class=${progress?.done ? "notice good" : ""}>
        ${WORDS[action].done} ${running ? `${count(processed)} so far…` : `${plural(processed, "message")}.`}
      </p>
      <${Remarks} progress=${progress} />
      <${Problem} error=${error} />
      <footer><button ref=${button} onClick=${onClose}>${running ? "Stop" : "Close"}</button></footer>
    </div>`;
}

/** onClose is told whether the job was started. @param {{ plan: Plan, onClose: (started: boolean) => void }} props */
export function JobDialog({ plan, onClose }) {
  const [to, setTo] = useState(/** @type {string | undefined} */ (undefined));
  const close = () => onClose(to !== undefined);
  return html`
    <${Dialog} title=${`${capital(plan.action)} ${plan.subject}`} onClose=${close}>
      ${to === undefined
        ? html`<${Question} plan=${plan} onStart=${setTo} onClose=${close} />`
        : html`<${Run} plan=${plan} to=${to} onClose=${close} />`}
    <//>`;
}

/** @param {{ retry: boolean, onPick: (action: api.Action) => void }} props */
export const JobButtons = ({ retry, onPick }) => html`
  ${retry && html`<button class="primary" onClick=${() => onPick("retry")}>Retry</button>`}
  <button onClick=${() => onPick("move")}>Move</button>
  <button onClick=${() => onPick("copy")}>Copy</button>
  <button class="danger" onClick=${() => onPick("delete")}>Delete</button>`;
