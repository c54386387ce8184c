// Who is signed in, and what their roles allow.

import { get } from "./api.js";

const ROLES = ["VIEWER", "USER", "EDITOR", "ADMIN"];

/** @type {Server} */
export let server = { caller: "", defaultLocation: "", defaultZone: "" };

/** @param {AbortSignal} signal */
export async function learnCaller(signal) {
  server = await get("server", { signal });
}

/** @param {Role} role */
export const projectsWith = (role) =>
  Object.entries(server.callerRoles ?? {})
    .filter(([, held]) => ROLES.indexOf(held) >= ROLES.indexOf(role))
    .map(([project]) => project);

/**
 * Whether the caller has the role in the project of the named resource, or without a name, in any project.
 * @param {Role} role
 * @param {string} [name]
 */
export function has(role, name) {
  if (server.callerIsAdmin) return true;
  return name ? projectsWith(role).includes(name.split("/")[1]) : projectsWith(role).length > 0;
}

/** An identity of single sign-on is `ISSUER#NAME` until it has a Unix account. */
export const callerName = () => server.caller.split("#").at(-1);
