// Making elements. A string child is always text, never markup.

import { icon } from "./icons.js";

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

/** h("button.quiet", {onclick}, "Label"). The properties may be left out, and so are falsy children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export function button(iconName, label, onclick) {
  return h("button.quiet", { type: "button", onclick }, icon(iconName), label);
}

export function closeButton(ariaLabel, onclick) {
  return h("button.quiet", { type: "button", ariaLabel, onclick }, icon("close"));
}

/** Copies the text that `promise` gives, and says on the button how that went. */
export async function copy(source, promise) {
  const label = source.lastChild;
  source.dataset.label ??= label.data;
  try {
    await navigator.clipboard.writeText(await promise);
    label.data = "Copied";
  } catch {
    label.data = "Could not copy";
  }
  setTimeout(() => (label.data = source.dataset.label), 1500);
}

export function copyButton(getText) {
  return button("copy", "Copy", (event) => copy(event.currentTarget, getText()));
}

export function notice(tone, title, ...children) {
  return h(`div.notice.${tone}`, icon("warning"), h("div", h("strong", title), children));
}

export function findingNotice({ severity, name, path, cause, fix }) {
  return notice(severity, cause, h("p", fix), h("code.faint", [name, path].filter(Boolean).join(" at ")));
}
