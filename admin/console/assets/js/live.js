// Hooks that keep a page in step with the broker.
import { useEffect, useMemo, useRef, useState } from "preact/hooks";

export const QUICK_MS = 2000;
export const SLOW_MS = 5000;
export const ONCE = 0;
const HISTORY_SECONDS = 600;

/** @template T @typedef {{ data?: T, error?: Error, outdated?: boolean, refresh: () => void }} Loaded
 * outdated: the data answers earlier inputs, and newer is on its way. */

/** Loads now, when the inputs change, and again after each pause while the tab is visible.
 * Requests never overlap, and a slow one lengthens the pause, so the console cannot swamp a busy broker.
 * The last data stays on show through a failure.
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} load @param {unknown[]} inputs @param {number} pauseMs
 * @returns {Loaded<T>} */
export function useLoad(load, inputs, pauseMs) {
  const [state, setState] = useState(/** @type {{ data?: T, error?: Error, answers?: symbol }} */ ({}));
  const [round, setRound] = useState(0);
  const question = useMemo(() => Symbol(), [...inputs, round]);
  useEffect(() => {
    const stopper = new AbortController();
    const { signal } = stopper;
    let timer = 0;
    async function run() {
      if (document.hidden && pauseMs !== ONCE) {
        document.addEventListener("visibilitychange", run, { once: true, signal });
        return;
      }
      const started = performance.now();
      try {
        const data = await load(signal);
        if (!signal.aborted) setState({ data, answers: question });
      } catch (error) {
        if (!signal.aborted) setState(({ data }) => ({ data, error: /** @type {Error} */ (error), answers: question }));
      }
      if (pauseMs !== ONCE && !signal.aborted) {
        timer = setTimeout(run, Math.max(pauseMs, 4 * (performance.now() - started)));
      }
    }
    run();
    return () => {
      stopper.abort();
      clearTimeout(timer);
    };
  }, [question]);
  return { data: state.data, error: state.error, outdated: state.answers !== question, refresh: () => setRound((n) => n + 1) };
}

/** @template T @typedef {{ seconds: number, value: T }[]} History */

/** Remembers the values of the last minutes, the newest last.
 * @template T
 * @param {T | undefined} value @param {string} [time] the broker's clock; without it, the browser's
 * @param {number} [most] @returns {History<T>} */
export function useHistory(value, time, most = Infinity) {
  const history = useRef(/** @type {History<T>} */ ([]));
  return useMemo(() => {
    if (value === undefined) return history.current;
    const seconds = (time ? Date.parse(time) : Date.now()) / 1000;
    const kept = history.current.filter((old) => old.seconds < seconds && old.seconds > seconds - HISTORY_SECONDS);
    return (history.current = [...kept, { seconds, value }].slice(-most));
  }, [value]);
}

/** A counter's growth per second up to each moment. It is null where that is unknown, as after a restart.
 * @template T @param {History<T>} history @param {(value: T) => number | undefined} counter */
export function rates(history, counter) {
  return history.map(({ seconds, value }, i) => {
    if (i === 0) return null;
    const growth = (counter(value) ?? NaN) - (counter(history[i - 1].value) ?? NaN);
    return growth >= 0 ? growth / (seconds - history[i - 1].seconds) : null;
  });
}

/** @template T @param {History<T>} history @param {(value: T) => number | undefined} counter */
export const latestRate = (history, counter) => rates(history.slice(-2), counter).at(-1) ?? null;

/** Messages that clients sent. One that moved between nodes came in twice. @param {API.Counters} counters */
export const sentIn = (counters) => counters.in - counters.moved;

/** Runs one action at a time, and keeps its failure. */
export function useAction() {
  const [state, setState] = useState(/** @type {{ busy: boolean, error?: Error }} */ ({ busy: false }));
  /** @param {() => Promise<unknown>} action */
  async function run(action) {
    if (state.busy) return;
    setState({ busy: true });
    try {
      await action();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: /** @type {Error} */ (error) });
    }
  }
  return { ...state, run };
}
