import { useId, useState } from "preact/hooks";
import * as api from "../api.js";
import { html } from "../html.js";
import { ONCE, useLoad } from "../live.js";

/** The form field "to". It suggests queues, because a misspelt name would make a new one.
 * @param {{ initial?: string }} props */
export function DestinationInput({ initial = "" }) {
  const [text, setText] = useState(initial);
  const { data } = useLoad((signal) => api.queues({ search: text, kind: "queue", limit: 12 }, signal), [text], ONCE);
  const id = useId();
  return html`
    <label>To
      <input name="to" required list=${id} value=${text} placeholder="orders, or /topic/prices" autocomplete="off"
        autocapitalize="off" spellcheck=${false} onInput=${(/** @type {{ currentTarget: HTMLInputElement }} */ e) => setText(e.currentTarget.value)} />
    </label>
    <datalist id=${id}>${data?.queues.map(({ name }) => html`<option key=${name} value=${name} />`)}</datalist>`;
}
