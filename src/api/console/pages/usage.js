// Charts of what each project held and used over time.

import { get } from "../api.js";
import { h } from "../dom.js";
import { choice, page, quiet, row, table, tabs } from "../parts.js";
import { count, rounded } from "../text.js";

const HOUR_MS = 3_600_000;
/** The hours that one bar stands for, and the number of bars. */
const PERIODS = { fortnight: [24, 14], day: [2, 12], quarter: [168, 13] };
const PERIOD_LABELS = { fortnight: "14 days", day: "24 hours", quarter: "13 weeks" };
const RESOURCES = { Gpu: "GPUs", Cpu: "CPUs" };
const FRESH_FOR_MS = 30_000;

/** @typedef {{ start: Date, hours: number, rows: UsageRow[] }} Bar */

/** The bars that have been fetched in each visit, by their starts. @type {WeakMap<View, Map<number, Bar & { time: number }>>} */
const fetched = new WeakMap();

/**
 * @param {View} view
 * @param {number} start
 * @param {number} end
 */
async function barOf(view, start, end) {
  const bars = fetched.get(view) ?? new Map();
  fetched.set(view, bars);
  const [known, time] = [bars.get(start), Date.now()];
  if (known && (known.time > end || time - known.time < FRESH_FOR_MS)) return known;
  const until = Math.min(end, time);
  const query = { startTime: new Date(start).toISOString(), endTime: new Date(until).toISOString() };
  /** @type {{ rows?: UsageRow[] }} */
  const { rows = [] } = await get("projects/-/usage", { query, signal: view.signal });
  bars.set(start, { start: new Date(start), hours: Math.max(until - start, 1) / HOUR_MS, rows, time });
  return bars.get(start);
}

/**
 * @param {string} project
 * @param {Bar[]} bars
 * @param {keyof typeof RESOURCES} resource
 */
function chart(project, bars, resource) {
  const isHourly = bars[0].hours < 24;
  const points = bars.map(({ start, hours, rows }) => {
    const found = rows.find((it) => it.project === project);
    const label = start.toLocaleString(
      undefined,
      isHourly ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" },
    );
    return {
      label,
      hours,
      held: (found?.[`held${resource}Hours`] ?? 0) / hours,
      used: (found?.[`used${resource}Hours`] ?? 0) / hours,
    };
  });
  const most = Math.max(...points.flatMap((it) => [it.held, it.used]));
  if (most === 0) return null;
  const [held, used] = [
    points.reduce((sum, it) => sum + it.held * it.hours, 0),
    points.reduce((sum, it) => sum + it.used * it.hours, 0),
  ];
  const top = Math.ceil(most);
  const columns = points.map((it) =>
    h("div", {
      title: `${it.label}: ${rounded(it.held)} held, ${rounded(it.used)} used`,
      "--held": `${(100 * it.held) / top}%`,
      "--used": `${(100 * it.used) / top}%`,
    }),
  );
  const summary = `${rounded(held)} ${resource.toUpperCase()}-hours held, ${rounded(used)} used by jobs`;
  const figures = table(
    points,
    { From: (it) => it.label, Held: (it) => rounded(it.held), Used: (it) => rounded(it.used) },
    "",
  );
  return h(
    "section",
    { class: "card", "data-key": project },
    row(h("h2", null, project), quiet(summary)),
    quiet(count(top, RESOURCES[resource].slice(0, -1))),
    h("div", { class: "chart", role: "img", "aria-label": summary }, columns),
    h("div", { class: "axis quiet" }, h("span", null, points[0].label), h("span", null, points.at(-1)?.label)),
    h("details", null, h("summary", null, "Figures"), figures),
  );
}

export const usage = page({
  section: "usage",
  async load(view) {
    const [hours, number] = PERIODS[choice(view.query, "period", PERIODS)];
    // Bars begin at midnight or on the hour, by the user's clock.
    const end = hours < 24 ? new Date().setMinutes(60, 0, 0) : new Date().setHours(24, 0, 0, 0);
    /** @type {Bar[]} */
    const bars = [];
    for (let start = end - number * hours * HOUR_MS; start < end; start += hours * HOUR_MS) {
      bars.push(await barOf(view, start, start + hours * HOUR_MS));
    }
    return bars;
  },
  draw(bars, view) {
    const resource = choice(view.query, "resource", RESOURCES);
    const projects = [...new Set(bars.flatMap((bar) => bar.rows.map((it) => it.project)))].sort();
    const charts = projects.map((it) => chart(it, bars, resource)).filter(Boolean);
    const legend = quiet(
      "On average, ",
      h("span", { class: "key held" }, "held by clusters"),
      " and ",
      h("span", { class: "key used" }, "used by jobs"),
    );
    return [
      row(h("h1", null, "Usage"), tabs(view, "resource", RESOURCES), tabs(view, "period", PERIOD_LABELS), legend),
      charts.length > 0
        ? h("div", { class: "charts" }, charts)
        : h("p", { class: "card quiet" }, `No project held ${RESOURCES[resource]} in this time.`),
    ];
  },
});
