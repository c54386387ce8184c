// Building and updating the page. Text only ever becomes text nodes.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes */

/** The names of the handlers that each element was given. @type {WeakMap<Element, string[]>} */
const handlers = new WeakMap();

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (typeof content === "number") return [String(content)];
  return content ? [content] : [];
}

/**
 * Builds an element. Functions are handlers, `--...` are CSS variables, and false or absent values are skipped.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | null} [attributes]
 * @param {Content[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value === undefined) continue;
    if (typeof value === "function") {
      Reflect.set(element, name, value);
      handlers.set(element, [...(handlers.get(element) ?? []), name]);
    } else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of flatten(children)) element.append(child);
  return element;
}

/**
 * Updates `shown`'s children to match `wanted`'s. Reusing matching nodes preserves focus, selection and
 * what was typed. Elements with different `data-key`s never match.
 * @param {Element} shown
 * @param {Element} wanted
 */
export function morph(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  for (const [index, fresh] of news.entries()) {
    const old = olds[index];
    if (!old) shown.append(fresh);
    else if (old instanceof Text && fresh instanceof Text) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (old instanceof HTMLElement && fresh instanceof HTMLElement && areAlike(old, fresh)) update(old, fresh);
    else old.replaceWith(fresh);
  }
  for (const old of olds.slice(news.length)) old.remove();
}

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
const areAlike = (old, fresh) => old.nodeName === fresh.nodeName && old.dataset.key === fresh.dataset.key;

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function update(old, fresh) {
  // The user opens a `details`, and not the page.
  for (const { name } of [...old.attributes])
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The Content Security Policy forbids setting a style as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  const names = handlers.get(fresh) ?? [];
  for (const name of [...(handlers.get(old) ?? []), ...names]) Reflect.set(old, name, Reflect.get(fresh, name));
  handlers.set(old, names);
  morph(old, fresh);
}

/**
 * What has been typed into a form, by the names of its fields.
 * @param {HTMLFormElement} form
 */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
