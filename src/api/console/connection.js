// Noticing that the server is away or back, and that something has happened on it.

import { ALL_CLUSTERS, stream } from "./api.js";

const PROBE_EVERY_MS = 2000;
const PROBE_WITHIN_MS = 5000;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * A stream says nothing while the server is frozen, and a call only after its timeout. So this asks by itself.
 * @param {(isAway: boolean) => void} onChange
 */
export async function watchForOutages(onChange) {
  for (let wasAway = false; ; await sleep(PROBE_EVERY_MS)) {
    if (document.hidden) continue;
    const answer = await fetch("../healthz", { cache: "no-store", signal: AbortSignal.timeout(PROBE_WITHIN_MS) }).catch(
      () => null,
    );
    const isAway = !answer?.ok;
    if (isAway !== wasAway) onChange(isAway);
    wasAway = isAway;
  }
}

/**
 * Calls `onEvent` for events until `signal` ends. A hidden tab hangs up, since a browser allows few connections.
 * @param {() => void} onEvent
 * @param {AbortSignal} signal
 */
export async function followEvents(onEvent, signal) {
  for (; !signal.aborted; await sleep(PROBE_EVERY_MS)) {
    if (document.hidden) continue;
    const visible = new AbortController();
    const hangUp = AbortSignal.any([signal, visible.signal]);
    document.addEventListener("visibilitychange", () => visible.abort(), { signal: hangUp });
    try {
      /** @type {AsyncGenerator<{ event?: LoggedEvent }[]>} */
      const responses = stream(`${ALL_CLUSTERS}/events`, { verb: ":watch", signal: hangUp });
      for await (const batch of responses) if (batch.some((it) => it.event)) onEvent();
    } catch {
      // Pages are loaded at intervals too, so nothing is lost.
    }
    visible.abort();
  }
}
