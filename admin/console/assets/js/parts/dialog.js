import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { html } from "../html.js";
import { useAction } from "../live.js";
import { Problem, submitted } from "./basics.js";

/** @typedef {import("./basics.js").Children} Children */

/** A modal dialog. The browser traps the focus in it, closes it on Escape and then gives the focus back.
 * @param {{ title: string, onClose: () => void, children?: Children }} props */
export function Dialog({ title, onClose, children }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const id = useId();
  useLayoutEffect(() => {
    const dialog = element.current;
    const opener = /** @type {HTMLElement | null} */ (document.activeElement);
    dialog?.showModal();
    return () => {
      dialog?.close();
      opener?.focus();
    };
  }, []);
  // The event also follows the closing above, which needs no answer.
  const closed = () => element.current?.isConnected && onClose();
  return html`<dialog ref=${element} aria-labelledby=${id} onClose=${closed}><h2 id=${id}>${title}</h2>${children}</dialog>`;
}

/** Asks before an action, and stays open to show its failure. Cancel comes first, so it has the focus.
 * @param {{ title: string, verb: string, danger?: boolean, action: (fields: FormData) => Promise<unknown>,
 *   onClose: () => void, children?: Children }} props */
export function Confirm({ title, verb, danger, action, onClose, children }) {
  const { busy, error, run } = useAction();
  return html`
    <${Dialog} title=${title} onClose=${onClose}>
      <form class="stack" onSubmit=${submitted((fields) => run(() => action(fields).then(onClose)))}>
        ${children}
        <${Problem} error=${error} />
        <footer>
          <button type="button" onClick=${onClose}>Cancel</button>
          <button class=${danger ? "danger solid" : "primary"} disabled=${busy}>${verb}</button>
        </footer>
      </form>
    <//>`;
}
