// The scheduler's decisions, and why hosts refused.

import { filterFor, get, list } from "../api.js";
import { h } from "../dom.js";
import { badge, hostLink, link, listed, notice, page, quiet, row, search, table, tools } from "../parts.js";
import { firstLine, id, project, prose, time } from "../text.js";
import { size } from "./amounts.js";

const MEANINGS = { refused: 'refusal != ""', placed: "placed > 0" };

/** @param {Shape} it */
function shape(it = {}) {
  const devices = (it.devices ?? []).map(({ count = 1, milli = 1000, models = [], type = "gpu" }) =>
    [(count * milli) / 1000, models.join(" or "), type === "gpu" ? "GPU" : type].filter(Boolean).join(" "),
  );
  return [it.wholeHost && "a whole host", size(it), ...devices].filter(Boolean).join(", ") || "a hold";
}

/** @param {Decision} decision */
const wanted = ({ demand }) => `${demand.count} × ${demand.machineType ?? shape(demand.shape)}`;
/** @param {Decision} it */
const outcome = (it) => badge(!it.refusal ? "placed" : it.placed ? "partly placed" : "refused");
/** @param {Decision} it */
const asker = (it) => (it.cluster ? [link("cluster", it.cluster), ` ${id(it.demand.group)}`] : it.demand.owner);

export const placements = page({
  section: "placements",
  load: ({ signal, state }) =>
    list("projects/-", "decisions", { limit: state.limit, filter: filterFor(state.search, MEANINGS), signal }),
  draw: (found, view) => [
    row(h("h1", null, "Placements"), tools(search(view, "Find a placement"))),
    listed(
      view,
      found,
      {
        Wanted: (it) => link("placement", it.name, wanted(it)),
        Outcome: outcome,
        For: asker,
        Project: (it) => project(it.name),
        Time: (it) => time(it.createTime),
        Refusal: (it) => prose(firstLine(it.refusal)),
      },
      "Nothing has been placed yet.",
    ),
  ],
});

export const placement = page({
  section: "placements",
  /** @returns {Promise<Decision>} */
  load: ({ query, signal }) => get(query.name, { signal }),
  draw: (it) => [
    row(h("h1", null, wanted(it)), outcome(it), quiet("for ", asker(it), " · ", time(it.createTime))),
    it.refusal && notice("bad", "It does not fit.", it.refusal),
    h("h2", null, "Why hosts refused, and the choices in order"),
    h("pre", { class: "card" }, it.log ? prose(it.log.join("\n")) : quiet("Nothing was weighed.")),
    h(
      "p",
      { class: "quiet" },
      "The most points win, which come from preferred tags and groups. Among equals the lowest cost does.",
    ),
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
});
