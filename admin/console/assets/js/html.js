import htm from "htm";
import { h } from "preact";

/** Builds elements from a template. Values become text or attributes, never markup. */
export const html = /** @type {(parts: TemplateStringsArray, ...values: unknown[]) => import("preact").VNode} */ (
  /** @type {any} */ (htm).bind(h)
);
