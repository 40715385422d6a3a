// The console's only way to the broker: the public HTTP API.
import { address } from "./router.js";

/** @typedef {import("./router.js").Query} Query */
/** @typedef {{ query?: Query, json?: unknown, body?: BodyInit, type?: string, signal?: AbortSignal }} Options */

/** Fired on the window when the broker no longer accepts the session. */
export const SESSION_ENDED = "waggle:session-ended";

export class ApiError extends Error {
  /** @param {API.Error["code"] | "unreachable"} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {string[]} path @param {Query} [query] */
export const url = (path, query) => `api/v1/${address(path, query)}`;

/** @param {string} method @param {string[]} path @param {Options} [options] */
async function request(method, path, { query, json, body, type, signal } = {}) {
  if (path.some((segment) => segment === "." || segment === "..")) {
    throw new ApiError("invalid", "A browser cannot put the names . and .. in an address. Use the waggle command.");
  }
  const headers = new Headers({ "X-Waggle-Console": "1" });
  if (json !== undefined) [body, type] = [JSON.stringify(json), "application/json"];
  if (type) headers.set("Content-Type", type);

  const response = await fetch(url(path, query), { method, headers, body, signal }).catch((error) => {
    throw signal?.aborted ? error : new ApiError("unreachable", "The broker does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && path[0] !== "session") dispatchEvent(new Event(SESSION_ENDED));
  /** @type {API.ErrorBody | undefined} */
  const refusal = await response.json().catch(() => undefined);
  throw refusal?.error
    ? new ApiError(refusal.error.code, refusal.error.message)
    : new ApiError("unreachable", `The server answered with status ${response.status}.`);
}

/** @param {string} method @param {string[]} path @param {Options} [options] @returns {Promise<any>} */
async function call(method, path, options) {
  const text = await (await request(method, path, options)).text();
  return text ? JSON.parse(text) : undefined;
}

/** Keeps the digits of 64-bit properties, which a JavaScript number would round.
 * @param {string} _name @param {unknown} value @param {{ source?: string }} [context] */
function keepDigits(_name, value, context) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context?.source ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
}

/** @param {string[]} path @param {Options} options @returns {Promise<any>} */
const getExact = async (path, options) => JSON.parse(await (await request("GET", path, options)).text(), keepDigits);

/** @type {() => Promise<API.Session>} */
export const session = () => call("GET", ["session"]);
/** @type {(login: API.Login) => Promise<API.Session>} */
export const logIn = (json) => call("POST", ["session"], { json });
export const logOut = () => call("DELETE", ["session"]);

/** @type {(signal: AbortSignal) => Promise<API.Overview>} */
export const overview = (signal) => call("GET", ["overview"], { signal });
/** @type {(signal: AbortSignal) => Promise<API.Cluster>} */
export const cluster = (signal) => call("GET", ["nodes"], { signal });
/** @type {(signal: AbortSignal) => Promise<API.ConnectionList>} */
export const connections = (signal) => call("GET", ["connections"], { signal });
/** @type {(signal: AbortSignal) => Promise<API.TransactionList>} */
export const transactions = (signal) => call("GET", ["transactions"], { signal });
/** @type {(id: string) => Promise<void>} */
export const closeConnection = (id) =>
  call("DELETE", ["connections", id], { query: { reason: "closed from the console" } });

/** @type {(signal: AbortSignal) => Promise<API.BridgeList>} */
export const bridges = (signal) => call("GET", ["bridges"], { signal });
/** @type {(name: string, paused: boolean) => Promise<void>} */
export const setBridgePaused = (name, paused) => call("POST", ["bridges", name, paused ? "pause" : "resume"]);

/** @type {(query: Query, signal: AbortSignal) => Promise<API.QueueList>} */
export const queues = (query, signal) => call("GET", ["queues"], { query, signal });
/** @type {(name: string, signal: AbortSignal) => Promise<API.QueueDetail>} */
export const queue = (name, signal) => call("GET", ["queues", name], { signal });
/** @type {(name: string, signal: AbortSignal) => Promise<API.Diagnosis>} */
export const why = (name, signal) => call("GET", ["queues", name, "why"], { signal });
/** @type {(name: string, paused: boolean) => Promise<API.Created>} */
export const createQueue = (name, paused) => call("PUT", ["queues", name], { json: { paused } });
/** @type {(name: string) => Promise<void>} */
export const deleteQueue = (name) => call("DELETE", ["queues", name]);
/** @type {(name: string, paused: boolean) => Promise<void>} */
export const setPaused = (name, paused) => call("POST", ["queues", name, paused ? "pause" : "resume"]);
/** @type {(name: string) => Promise<API.Purged>} */
export const purge = (name) => call("POST", ["queues", name, "purge"]);

/** @type {(signal: AbortSignal) => Promise<API.TopicList>} */
export const topics = (signal) => call("GET", ["topics"], { signal });
/** @type {(name: string) => Promise<void>} */
export const deleteTopic = (name) => call("DELETE", ["topics", name]);

/** @type {(name: string, query: Query, signal: AbortSignal) => Promise<API.MessagePage>} */
export const messages = (name, query, signal) => getExact(["queues", name, "messages"], { query, signal });
/** @type {(name: string, id: string, signal: AbortSignal) => Promise<API.Message>} */
export const message = (name, id, signal) =>
  getExact(["queues", name, "messages", id], { query: { body_bytes: 256 << 10 }, signal });
/** @type {(signal: AbortSignal) => Promise<API.QueueList>} */
export const deadLetterQueues = (signal) => call("GET", ["dead-letter-queues"], { signal });
/** @type {(name: string, signal: AbortSignal) => Promise<API.DeadLetterSummary>} */
export const deadLetters = (name, signal) => call("GET", ["queues", name, "dead-letters"], { signal });
/** @type {(kind: "queues" | "topics", name: string, options: Options) => Promise<API.Sent>} */
export const send = (kind, name, options) => call("POST", [kind, name, "messages"], options);

/** @typedef {"retry" | "move" | "copy" | "delete"} Action */

/** Runs a bulk job, reports each step, and returns the last.
 * @param {string} name @param {Action} action @param {API.Job} job
 * @param {(progress: API.Progress) => void} report @param {AbortSignal} signal */
export async function runJob(name, action, job, report, signal) {
  const response = await request("POST", ["queues", name, "messages", action], { json: job, signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
    const lines = (unfinished + chunk).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter(Boolean)) {
      /** @type {API.Progress} */
      const progress = JSON.parse(line);
      report(progress);
      if (progress.error) throw new ApiError(progress.error.code, progress.error.message);
      if (progress.done) return progress;
    }
  }
  throw new ApiError("unreachable", "The broker went away before the job ended. What was counted is done; run it again for the rest.");
}
