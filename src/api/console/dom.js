// Building and updating the page. Text only ever becomes text nodes.

/** Builds an element. `on...` attributes are handlers, `--...` are CSS variables, and false or absent ones are skipped. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  element.handlers = [];
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value === undefined) continue;
    if (name.startsWith("on")) {
      element[name] = value;
      element.handlers.push(name);
    } else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Updates `shown`'s children to match `wanted`'s. Reusing matching nodes preserves focus and selection. */
export function morph(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  news.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) shown.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) old.data === fresh.data || (old.data = fresh.data);
    else update(old, fresh);
  });
  olds.slice(news.length).forEach((old) => old.remove());
}

function update(old, fresh) {
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The Content Security Policy forbids setting a style as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of [...old.handlers, ...fresh.handlers]) old[name] = fresh[name];
  old.handlers = fresh.handlers;
  morph(old, fresh);
}
