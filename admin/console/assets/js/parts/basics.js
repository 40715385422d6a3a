// The small pieces that every page is made of.
import { useEffect, useRef, useState } from "preact/hooks";
import { capital } from "../format.js";
import { html } from "../html.js";
import { link } from "../router.js";
import { Icon } from "./icon.js";

/** @typedef {import("preact").ComponentChildren} Children */

/** Arriving on a page moves the focus to its heading, as loading a document would.
 * @param {{ title: string, trail?: [label: string, href: string][], badges?: Children, actions?: Children, children?: Children }} props */
export function Page({ title, trail = [], badges, actions, children }) {
  const heading = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    document.title = `${title} · Waggle`;
    heading.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [title]);
  return html`
    <header class="page-head">
      <div>
        ${trail.length > 0 && html`
          <nav class="trail" aria-label="Breadcrumb">${trail.map(([label, href]) => html`<a href=${href}><bdi>${label}</bdi></a>`)}</nav>`}
        <div class="row"><h1 tabindex="-1" ref=${heading}><bdi>${title}</bdi></h1>${badges}</div>
      </div>
      <div class="row">${actions}</div>
    </header>
    ${children}`;
}

/** @param {{ title?: Children, aside?: Children, children?: Children }} props */
export const Card = ({ title, aside, children }) => html`
  <section class="card">
    ${title && html`<header><h2>${title}</h2>${aside}</header>`}
    ${children}
  </section>`;

/** @param {{ label: string, value: Children, note?: Children }} props */
export const Figure = ({ label, value, note }) => html`
  <div class="figure"><dt>${label}</dt><dd>${value}</dd>${note && html`<dd class="note">${note}</dd>`}</div>`;

/** Rows with no value are left out. @param {{ rows: [string, Children][], verbatim?: boolean }} props */
export const Facts = ({ rows, verbatim }) => html`
  <dl class=${verbatim ? "facts verbatim" : "facts"}>
    ${rows.filter(([, value]) => value !== undefined).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/** @param {{ tone?: "bad" | "warn" | "good" | "info", children?: Children }} props */
export const Badge = ({ tone, children }) => html`<span class="badge ${tone ?? ""}">${children}</span>`;

/** @param {{ value: number, of: number }} props */
export const Bar = ({ value, of }) => html`
  <span class="bar" aria-hidden="true"><span style=${{ width: `${of > 0 ? Math.min(100, (100 * value) / of) : 0}%` }} /></span>`;

/** @param {{ title: string, children?: Children }} props */
export const Empty = ({ title, children }) => html`<div class="empty"><strong>${title}</strong>${children && html`<p>${children}</p>`}</div>`;

/** @param {{ error?: Error }} props */
export const Problem = ({ error }) => error && html`<p class="notice bad" role="alert">${capital(error.message)}</p>`;

/** Says what keeps a view from being whole: it is loading, it failed, or it lacks a node.
 * @param {{ of: import("../live.js").Loaded<{ unreachable?: string[] }> }} props */
export function Status({ of: { data, error, outdated } }) {
  if (outdated && data && !error && !data.unreachable?.length) return html`<div class="working" role="progressbar" aria-label="Loading" />`;
  if (error) return html`<${Problem} error=${error} />`;
  if (!data) return html`<p class="loading" role="status">Loading…</p>`;
  return data.unreachable?.length
    ? html`<p class="notice warn" role="status">This view lacks ${data.unreachable.join(", ")}, which did not answer.</p>`
    : null;
}

/** @param {{ name: string }} props */
export const QueueLink = ({ name }) => html`<a class="name" href=${link(["queues", name])}><bdi>${name}</bdi></a>`;

/** @param {{ of: API.Connection }} props */
export const Client = ({ of: c }) => html`
  <a class="name" href=${link(["connections"], { search: c.id })}><bdi>${c.client_id || c.user || c.remote}</bdi></a>
  <small>${[c.protocol, (c.client_id || c.user) && c.remote, `on ${c.node}`].filter(Boolean).join(" · ")}</small>`;

/** Browsers offer the clipboard only on HTTPS and loopback. @param {{ text: string, label: string }} props */
export function CopyButton({ text, label }) {
  const [copied, setCopied] = useState(false);
  if (!navigator.clipboard) return null;
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(true), () => setCopied(false));
  return html`
    <button type="button" class="quiet" title=${label} aria-label=${label} onClick=${copy} onBlur=${() => setCopied(false)}>
      <${Icon} name=${copied ? "check" : "copy"} />
    </button>`;
}

/** @template {string} T
 * @param {{ label: string, options: [T, string][], value: T, onChange: (value: T) => void }} props */
export const Choice = ({ label, options, value, onChange }) => html`
  <div class="choice" role="group" aria-label=${label}>
    ${options.map(([option, text]) => html`
      <button type="button" aria-pressed=${option === value} onClick=${() => onChange(option)}>${text}</button>`)}
  </div>`;

/** The box owns its text, so that a late answer never overwrites what is being typed.
 * @param {{ label: string, value: string, onChange: (text: string) => void }} props */
export function Search({ label, value, onChange }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const timer = useRef(0);
  useEffect(() => {
    if (input.current && input.current !== document.activeElement) input.current.value = value;
  }, [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  function typed() {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => onChange(input.current?.value ?? ""), 120);
  }
  return html`
    <label class="search">
      <${Icon} name="search" />
      <input type="search" ref=${input} aria-label=${label} placeholder=${label} onInput=${typed} spellcheck=${false} autocapitalize="off" />
      <kbd aria-hidden="true">/</kbd>
    </label>`;
}

/** Makes a submit handler that is given the form's fields.
 * @param {(fields: FormData) => void} handle @returns {(event: SubmitEvent) => void} */
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)));
};

/** @param {FormData} fields @param {string} name */
export const textOf = (fields, name) => String(fields.get(name) ?? "");
