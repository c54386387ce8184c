// The fleet as a map of racks, and what one host holds.

import { ask } from "../actions.js";
import { filterFor, get, list, post } from "../api.js";
import { server } from "../caller.js";
import { h } from "../dom.js";
import {
  badge,
  button,
  choice,
  facts,
  field,
  href,
  link,
  more,
  page,
  quiet,
  row,
  search,
  tabs,
  tools,
} from "../parts.js";
import { count, id, spoken } from "../text.js";
import { amount, FIELDS, inUnits, RESOURCES, size } from "./amounts.js";

/** A tile is smaller than a table's row, so a page has more of them. */
const TILES_PER_ROW_OF_LIMIT = 4;
const COLOURINGS = { fullest: "The fullest resource", gpuMilli: "GPUs", cpuMilli: "CPUs", memoryMib: "Memory" };
const MEANINGS = { disabled: "enabled = false" };

/** @param {Host} host */
const closure = (host) => (host.enabled ? "" : spoken(host.closure ?? "disabled"));

/**
 * @param {Host} host
 * @param {ResourceField} field
 */
const used = (host, field) => amount(host.used, field) + amount(host.held, field);

/** @param {Host[]} hosts */
function gpuModels(hosts) {
  const gpus = hosts.flatMap((host) => host.devices ?? []).filter((it) => it.type === "gpu");
  return [...Map.groupBy(gpus, (it) => it.model ?? "GPU")].map(([model, all]) => `${all.length} × ${model}`).join(", ");
}

/**
 * A closed host has nothing free, and neither has a fenced GPU or a reservation.
 * @param {Host[]} hosts
 * @param {ResourceField} field
 */
function balance(hosts, field) {
  const sum = (/** @type {(host: Host) => number} */ of) => hosts.reduce((total, host) => total + of(host), 0);
  const [total, taken] = [sum((it) => amount(it.total, field)), sum((it) => used(it, field))];
  const free = sum((it) => (it.enabled ? Math.max(0, amount(it.free, field)) : 0));
  const withheld = total - taken - free;
  const parts = [
    `${inUnits(taken, field)} used`,
    `${inUnits(free, field)} free`,
    withheld > 0 && `${inUnits(withheld, field)} closed or reserved`,
  ];
  return total > 0 && parts.filter(Boolean).join(", ");
}

/**
 * Moves the focus among hosts with the arrow keys. Only one host is a tab stop.
 * @param {KeyboardEvent & { target: HTMLElement }} event
 * @param {View} view
 */
function move(event, view) {
  const tiles = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".host")]);
  const columns = getComputedStyle(event.target.parentElement ?? event.target).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const next = step && tiles[tiles.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  view.change({ stop: next.dataset.host });
  next.focus();
}

/**
 * @param {Host[]} hosts
 * @param {View} view
 */
function map(hosts, view) {
  const { host: chosen } = view.query;
  const by = choice(view.query, "colour", COLOURINGS);
  const names = hosts.map((host) => id(host.name));
  const stop = [view.state.stop ?? "", chosen].find((name) => names.includes(name)) ?? names[0];
  const tile = (/** @type {Host} */ host) => {
    const shares = (by === "fullest" ? FIELDS : [by]).map(
      (field) => used(host, field) / amount(host.total, field) || 0,
    );
    const [name, percent] = [id(host.name), Math.round(100 * Math.max(...shares))];
    const attributes = {
      class: closure(host) ? "host closed" : "host",
      href: href("fleet", { ...view.query, host: name }),
      title: name,
      tabindex: name === stop ? 0 : -1,
      "aria-current": name === chosen && "true",
      "data-host": name,
      "data-use": Math.min(4, Math.ceil(percent / 25)),
    };
    return h("a", attributes, h("b", null, name), " ", closure(host) || `${percent}% used`);
  };
  const racks = Map.groupBy(hosts, (host) => [host.zone, host.block, host.rack].filter(Boolean).join(" · "));
  const sorted = [...racks].sort(([a], [b]) => a.localeCompare(b, undefined, { numeric: true }));
  const cards = sorted.map(([place, members]) =>
    h(
      "div",
      { class: "card" },
      row(h("h2", null, place), quiet(gpuModels(members))),
      h("div", { class: "hosts" }, members.map(tile)),
    ),
  );
  return h(
    "div",
    { class: "racks", onkeydown: (/** @type {Parameters<typeof move>[0]} */ event) => move(event, view) },
    cards,
  );
}

/**
 * @param {Host} host
 * @param {View} view
 */
function askToFence({ name }, view) {
  ask({
    title: `Fence ${id(name)}?`,
    body: [
      h("p", null, "Its nodes take no new jobs. They are replaced elsewhere as they fall idle, and their disks go."),
      field("Reason", h("input", { name: "reason", required: true, maxlength: 300 })),
    ],
    answer: "Fence the host",
    destroys: true,
    act: ({ reason }) => post(name, ":fence", { body: { reason } }).then(view.reload),
  });
}

/**
 * @param {Host} host
 * @param {Listing<Hold>} holds
 * @param {View} view
 */
function details(host, holds, view) {
  const hold = (/** @type {Hold} */ it) => {
    const holder = it.cluster ? [link("cluster", it.cluster), ` ${id(it.group)}`] : (it.reservation ?? it.owner);
    const why = it.decision && [" · ", link("placement", it.decision, "Why here?")];
    return h("li", null, holder, it.spot && " (spot)", h("br"), quiet(size(it.resources)), why);
  };
  const balances = Object.fromEntries(FIELDS.map((field) => [RESOURCES[field].name, balance([host], field)]));
  const traits = {
    Pool: host.pool,
    Tags: host.tags?.join(", "),
    Taints: host.taints?.join(", "),
    Fabrics: host.fabrics?.join(", "),
  };
  return h(
    "aside",
    { class: "card", "aria-label": "The chosen host" },
    row(
      h("h2", null, id(host.name)),
      closure(host) && badge(closure(host)),
      tools(host.closure !== "FENCED" && button("Fence", () => askToFence(host, view), "small")),
    ),
    facts({ Model: gpuModels([host]), ...balances, ...traits }),
    h("h3", null, count(host.holdCount ?? 0, "hold")),
    h("ul", null, holds.items.map(hold)),
    more(view, holds.hasMore),
  );
}

export const fleet = page({
  section: "fleet",
  async load({ query, signal, state }) {
    const chosen = async () => {
      /** @type {Host} */
      const host = await get(`hosts/${query.host}`, { signal });
      return {
        host,
        holds: await list("projects/-", "holds", {
          limit: state.limit,
          filter: `host = ${JSON.stringify(query.host)}`,
          signal,
        }),
      };
    };
    const all = list("", "hosts", { filter: filterFor(state.search, MEANINGS), signal });
    const [{ items }, choice] = await Promise.all([all, query.host ? chosen().catch(() => undefined) : undefined]);
    return { hosts: items, choice };
  },
  draw({ hosts, choice }, view) {
    const shown = hosts.slice(0, view.state.limit * TILES_PER_ROW_OF_LIMIT);
    const totals = FIELDS.map(
      (field) =>
        balance(hosts, field) &&
        h("div", { class: "card tile" }, h("b", null, RESOURCES[field].name), balance(hosts, field)),
    );
    const notes = [
      server.rehearsal && "This is a rehearsal: nodes' sizes are only declared, so a host can hold more than it has. ",
      view.query.host && !choice && `There is no host ${view.query.host}. `,
      hosts.length === 0 && (view.state.search ? "Nothing matches the search." : "The fleet has no host."),
    ];
    const rest =
      shown.length < hosts.length &&
      h("p", { class: "quiet" }, `The first ${shown.length} are shown. Search for others.`);
    return [
      row(h("h1", null, "Fleet"), quiet(count(hosts.length, "host")), tools(search(view, "Find hosts"))),
      h("div", { class: "tiles" }, totals),
      row(quiet("Colour by"), tabs(view, "colour", COLOURINGS)),
      h("p", { class: "quiet" }, notes),
      h(
        "div",
        { class: "split" },
        h("div", null, map(shown, view), rest, more(view, Boolean(rest))),
        choice && details(choice.host, choice.holds, view),
      ),
    ];
  },
});
