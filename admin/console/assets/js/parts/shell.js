// What surrounds every page: navigation, the node's state and the keyboard shortcuts.
import { useEffect, useState } from "preact/hooks";
import * as api from "../api.js";
import { html } from "../html.js";
import { useAction } from "../live.js";
import { go, link } from "../router.js";
import { Facts, Problem } from "./basics.js";
import { Dialog } from "./dialog.js";
import { Icon } from "./icon.js";
import { ThemeButton } from "./theme.js";

const SECTIONS = [
  { path: "", label: "Overview", key: "o" },
  { path: "queues", label: "Queues", key: "q" },
  { path: "topics", label: "Topics", key: "t" },
  { path: "dead-letters", label: "Dead letters", key: "d" },
  { path: "connections", label: "Connections", key: "c" },
  { path: "cluster", label: "Cluster", key: "n" },
  { path: "bridges", label: "Bridges", key: "b" },
  { path: "send", label: "Send", key: "s" },
];

/** @param {() => void} showHelp */
function useShortcuts(showHelp) {
  useEffect(() => {
    let previous = "";
    /** @param {KeyboardEvent} event */
    function pressed(event) {
      const busy = event.target instanceof Element && event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
      if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
      const section = previous === "g" && SECTIONS.find(({ key }) => key === event.key);
      const search = /** @type {HTMLElement | null} */ (document.querySelector("input[type=search]"));
      previous = event.key;
      if (section) go([section.path]);
      else if (event.key === "?") showHelp();
      else if (event.key === "/" && search) search.focus();
      else return;
      event.preventDefault();
    }
    addEventListener("keydown", pressed);
    return () => removeEventListener("keydown", pressed);
  }, []);
}

/** @param {{ onClose: () => void }} props */
const Help = ({ onClose }) => html`
  <${Dialog} title="Keyboard shortcuts" onClose=${onClose}>
    <${Facts} rows=${[
      ...SECTIONS.map(({ label, key }) => [label, html`<kbd>g</kbd> <kbd>${key}</kbd>`]),
      ["Search this page", html`<kbd>/</kbd>`],
      ["This list", html`<kbd>?</kbd>`],
    ]} />
    <footer><button onClick=${onClose}>Close</button></footer>
  <//>`;

/** @param {{ section: string, session: API.Session, overview: import("../live.js").Loaded<API.Overview>,
 *   onLogOut: () => void, children?: import("./basics.js").Children }} props */
export function Shell({ section, session, overview: { data, error }, onLogOut, children }) {
  const [help, setHelp] = useState(false);
  const logOut = useAction();
  useShortcuts(() => setHelp(true));
  const [tone, state] = error ? ["bad", "No answer"] : data?.not_ready ? ["warn", "Not ready"] : ["good", "Live"];
  return html`
    <button class="skip" onClick=${() => document.querySelector("h1")?.focus()}>Skip to the content</button>
    <div class="shell">
      <header class="side">
        <a class="brand" href="#/"><img src="logo.svg" alt="" width="28" height="28" />Waggle</a>
        <nav class="sections" aria-label="Sections">
          ${SECTIONS.map(({ path, label }) => html`
            <a href=${link([path])} aria-current=${path === section ? "page" : undefined}><${Icon} name=${path || "overview"} />${label}</a>`)}
        </nav>
        <p class="node">
          <span class="dot ${tone}" />${state}${data && html` · <bdi>${data.node}</bdi>`}
          <small>${[session.user, data?.version].filter(Boolean).join(" · ")}</small>
        </p>
        <div class="tools">
          <${ThemeButton} />
          <button class="quiet wide" title="Keyboard shortcuts" aria-label="Keyboard shortcuts" onClick=${() => setHelp(true)}><${Icon} name="keys" /></button>
          ${!session.open && html`
            <button class="quiet" title="Log out" aria-label="Log out" onClick=${() => logOut.run(() => api.logOut().then(onLogOut))}>
              <${Icon} name="exit" />
            </button>`}
        </div>
      </header>
      <main>
        ${error && html`<p class="notice bad" role="alert">${error.message} What you see may be old; the console keeps trying.</p>`}
        ${data?.not_ready && html`<p class="notice warn" role="alert">This node refuses durable sends: ${data.not_ready}</p>`}
        <${Problem} error=${logOut.error} />
        ${children}
      </main>
    </div>
    ${help && html`<${Help} onClose=${() => setHelp(false)} />`}`;
}
