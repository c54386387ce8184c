// Asking before a change, and showing why one was refused.

import { messageOf } from "./api.js";
import { h, valuesOf } from "./dom.js";
import { button, notice, row } from "./parts.js";

/**
 * Asks a question in a dialog, which stays open to show a refusal. Escape closes it.
 * @param {object} question
 * @param {string} question.title
 * @param {Content} question.body It may hold fields, whose values `act` is given.
 * @param {string} question.answer The label of the button that goes ahead.
 * @param {boolean} [question.destroys]
 * @param {(values: Record<string, string>) => Promise<unknown>} question.act
 */
export function ask({ title, body, answer, destroys, act }) {
  const complaint = h("div", { role: "alert" });
  const yes = h("button", { class: destroys ? "danger" : "primary" }, answer);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    yes.disabled = true;
    try {
      await act(valuesOf(form));
      dialog.close();
    } catch (error) {
      complaint.replaceChildren(notice("bad", "That did not work.", messageOf(error)));
      yes.disabled = false;
    }
  };
  // The way out comes first, so that a second Enter destroys nothing.
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, title),
    body,
    complaint,
    row(
      button("Go back", () => dialog.close()),
      yes,
    ),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "question", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Does something for a page, one thing at a time. The page shows a refusal with `refusalOf`.
 * @param {View} view
 * @param {() => Promise<unknown>} act
 */
export async function attempt(view, act) {
  if (view.state.isBusy) return;
  view.change({ isBusy: true, refusal: undefined });
  const refusal = await act().then(() => undefined, messageOf);
  view.change({ isBusy: false, refusal });
}

/** @param {View} view */
export const refusalOf = ({ state }) =>
  h("div", { role: "alert" }, state.refusal && notice("bad", "That did not work.", state.refusal));

/**
 * A form that hands its values to `act`.
 * @param {View} view
 * @param {(values: Record<string, string>) => Promise<unknown>} act
 * @param {Content[]} children
 */
export function form(view, act, ...children) {
  const onsubmit = (/** @type {Event & { target: HTMLFormElement }} */ event) => {
    event.preventDefault();
    attempt(view, () => act(valuesOf(event.target)));
  };
  return h("form", { class: "card", onsubmit, "aria-busy": view.state.isBusy && "true" }, children);
}
