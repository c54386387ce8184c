// The fleet as a map, and why things were placed where they are.

import { get, list } from "./api.js";
import { h } from "./dom.js";
import { badge, count, facts, hostLink, href, id, link, matching, more, project, quiet, row, search, spoken, table, time } from "./parts.js";

const RESOURCES = {
  cpuMilli: { name: "CPUs", unit: 1000, suffix: "" },
  memoryMib: { name: "Memory", unit: 1024, suffix: " GiB" },
  gpuMilli: { name: "GPUs", unit: 1000, suffix: "" },
};
const RACK_COLUMNS = 4;

const amount = (resources, field) => Number(resources?.[field] ?? 0);
const inUse = (host, field) => amount(host.total, field) - amount(host.free, field);
const inUnits = (value, field) => (value / RESOURCES[field].unit).toLocaleString(undefined, { maximumFractionDigits: 1 });
const closure = (host) => host.closure ?? (!host.enabled && "disabled");

function percent(host, by) {
  const fields = Object.hasOwn(RESOURCES, by) ? [by] : Object.keys(RESOURCES);
  return Math.round(100 * Math.max(0, ...fields.map((field) => inUse(host, field) / amount(host.total, field) || 0)));
}

function usage(hosts, field) {
  const total = (of) => hosts.reduce((sum, host) => sum + of(host), 0);
  const [used, all] = [total((host) => inUse(host, field)), total((host) => amount(host.total, field))];
  return all > 0 && `${inUnits(used, field)} of ${inUnits(all, field)}${RESOURCES[field].suffix}`;
}

function size(resources) {
  const fields = Object.keys(RESOURCES).filter((field) => amount(resources, field) > 0);
  const part = (field) => inUnits(amount(resources, field), field) + (RESOURCES[field].suffix || ` ${RESOURCES[field].name}`);
  return fields.map((field) => part(field).replace(/^(1 .PU)s$/, "$1")).join(", ");
}

/** Moves the focus among hosts with the arrow keys. Only one host is a tab stop. */
function move(event, view) {
  const tiles = [...event.currentTarget.querySelectorAll(".host")];
  const columns = Number(event.target.parentElement.style.getPropertyValue("--columns"));
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const next = step && tiles[tiles.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  view.change({ stop: next.dataset.host });
  next.focus();
}

function map(hosts, view) {
  const { host: chosen, by } = view.query;
  const names = hosts.map((host) => id(host.name));
  const stop = [view.state.stop, chosen].find((name) => names.includes(name)) ?? names[0];
  const tile = (host) => {
    const [name, use] = [id(host.name), percent(host, by)];
    const label = `${name}: ${use}% in use${closure(host) ? `, ${spoken(closure(host))}` : ""}`;
    const attributes = {
      class: closure(host) ? "host closed" : "host",
      href: href("fleet", null, { ...view.query, host: name }),
      title: label,
      tabindex: name === stop ? 0 : -1,
      "aria-label": label,
      "aria-current": name === chosen && "true",
      "data-host": name,
      "data-use": Math.min(4, Math.ceil(use / 25)),
    };
    return h("a", attributes, use > 100 ? "100+" : use);
  };
  const sorted = (groups) => [...groups].sort(([a], [b]) => a.localeCompare(b, undefined, { numeric: true }));
  const rack = ([name, members]) => {
    const columns = Math.min(members.length, Math.max(RACK_COLUMNS, Math.min(16, Math.ceil(Math.sqrt(members.length)))));
    return h("div", { class: "card" }, h("h3", null, name), h("div", { class: "hosts", "--columns": columns }, members.map(tile)));
  };
  const block = ([name, members]) => [
    h("h2", null, name),
    h("div", { class: "racks" }, sorted(Map.groupBy(members, (host) => host.rack ?? "No rack")).map(rack)),
  ];
  const blocks = Map.groupBy(hosts, (host) => [host.zone, host.block].filter(Boolean).join(" · "));
  return h("div", { onkeydown: (event) => move(event, view) }, sorted(blocks).map(block), !hosts.length && quiet("No host matches."));
}

function details(host, { items, hasMore }, view) {
  const meters = Object.entries(RESOURCES).map(([field, { name }]) => {
    const max = amount(host.total, field);
    const meter = h("meter", { value: inUse(host, field), max, low: 0.75 * max, optimum: 0, "aria-label": name });
    return [name, usage([host], field) && [usage([host], field), meter]];
  });
  const hold = (it) => {
    const holder = it.cluster ? [link("cluster", it.cluster), ` ${id(it.group)}`] : (it.reservation ?? it.owner);
    const why = it.decision && [" · ", link("placement", it.decision, "Why here?")];
    return h("li", null, holder, it.spot && " (spot)", h("br"), quiet(size(it.resources)), why);
  };
  const described = { Pool: host.pool, Tags: host.tags?.join(", "), Taints: host.taints?.join(", "), Fabrics: host.fabrics?.join(", ") };
  return h(
    "aside",
    { class: "card", "aria-label": "The chosen host" },
    h("h2", null, id(host.name), " ", closure(host) && badge(closure(host))),
    facts({ ...Object.fromEntries(meters), ...described }),
    h("h2", null, count(host.holdCount ?? 0, "hold")),
    h("ul", null, items.map(hold)),
    more(view, hasMore),
  );
}

export const fleet = {
  async load({ query, signal, state }) {
    const filter = `host = ${JSON.stringify(query.host)}`;
    const holds = query.host && list("projects/-/holds", "holds", { limit: state.limit, query: { filter }, signal });
    const [hosts, held, server] = await Promise.all([list("hosts", "hosts", { signal }), holds, get("server", { signal })]);
    return { hosts: hosts.items, held, server };
  },
  draw({ hosts, held, server }, view) {
    const found = matching(view, hosts, (it) => [id(it.name), it.zone, it.block, it.rack, it.pool, it.tags]);
    const chosen = hosts.find((host) => id(host.name) === view.query.host);
    const colouring = ([by, { name }]) =>
      h("a", { href: href("fleet", null, { ...view.query, by }), "aria-current": by === (view.query.by ?? "fullest") && "true" }, name);
    const totals = Object.entries(RESOURCES).map(([field, { name }]) => usage(found, field) && ` · ${name}: ${usage(found, field)}`);
    return [
      row(h("h1", null, "Fleet"), quiet(count(found.length, "host"), totals), search(view, "Find hosts")),
      row(quiet("Percent in use of"), h("nav", { "aria-label": "Colour by" }, Object.entries({ fullest: { name: "The fullest resource" }, ...RESOURCES }).map(colouring))),
      server.rehearsal && h("p", { class: "quiet" }, "This is a rehearsal: nodes' sizes are only declared, so a host can hold more than it has."),
      h("div", { class: "split" }, map(found, view), chosen ? details(chosen, held, view) : view.query.host && quiet(`There is no host ${view.query.host}.`)),
    ];
  },
};

function shape(it = {}) {
  const device = ({ count = 1, milli = 1000, models = [], type = "gpu" }) =>
    [(count * milli) / 1000, models.join(" or "), type === "gpu" ? "GPU" : type].filter(Boolean).join(" ");
  return [it.wholeHost && "a whole host", size(it), ...(it.devices ?? []).map(device)].filter(Boolean).join(", ") || "a hold";
}

const wanted = ({ demand }) => `${demand.count} × ${demand.machineType ?? shape(demand.shape)}`;
const outcome = (it) => badge(!it.refusal ? "placed" : it.placed ? "partly placed" : "refused");
const asker = (it) => (it.cluster ? [link("cluster", it.cluster), ` ${id(it.demand.group)}`] : it.demand.owner);

export const placements = {
  load: ({ signal, state }) => list("projects/-/decisions", "decisions", { limit: state.limit, signal }),
  draw: ({ items, hasMore }, view) => [
    row(h("h1", null, "Placements"), search(view, "Find a placement")),
    table(
      matching(view, items, (it) => [it.cluster, it.demand.owner, it.demand.group, wanted(it), it.refusal]),
      {
        Wanted: (it) => link("placement", it.name, wanted(it)),
        Outcome: outcome,
        For: asker,
        Project: (it) => project(it.name),
        Time: (it) => time(it.createTime),
        Refusal: (it) => it.refusal?.split("\n")[0],
      },
      "No placement matches.",
    ),
    more(view, hasMore),
  ],
};

export const placement = {
  section: "placements",
  load: ({ query, signal }) => get(query.name, { signal }),
  draw: (it) => [
    row(h("h1", null, wanted(it)), outcome(it), quiet("for ", asker(it), " · ", time(it.createTime))),
    it.refusal && h("pre", { class: "card bad" }, it.refusal),
    h("h2", null, "Why hosts refused, and the choices in order"),
    h("pre", { class: "card" }, it.log?.join("\n") ?? quiet("Nothing was weighed.")),
    h("p", { class: "quiet" }, "The most points win, which come from preferred tags and groups. Among equals the lowest cost does."),
    table(
      [...Map.groupBy(it.holds ?? [], (hold) => hold.host)],
      {
        Host: ([host]) => hostLink(host),
        Holds: ([, holds]) => holds.length,
        "Each has": ([, holds]) => size(holds[0].resources),
      },
      "No host was chosen.",
    ),
  ],
};
