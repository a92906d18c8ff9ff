// DOM construction. Strings only ever become text nodes, so a label may contain any character.

// Longer than the usual double-click interval.
const POINTER_BLOCK_MS = 600;

export const getById = (id) => document.getElementById(id);

/**
 * Create an element, as in hyperscript: `h("button.primary", { onclick }, "Save")`. Keys with a
 * dash are attributes or CSS variables; the others are properties.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (tag === "button") element.type = "button";
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (key.includes("-") || key === "list") element.setAttribute(key, value);
    else element[key] = value;
  }
  return setChildren(element, ...children);
}

/** Replace the children of `element`, skipping false, null and empty ones. Returns `element`. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(3).filter((child) => child || child === 0));
  return element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const childrenByKey = new WeakMap();

/**
 * Give `parent` one child for each of `items`, by keyed reconciliation: a child whose key is
 * unchanged is reused, so it retains its focus and input. Returns whether a child was removed.
 */
export function reconcileChildren(parent, items, { getKey = String, create, update }) {
  const previous = childrenByKey.get(parent) ?? new Map();
  const current = new Map(
    items.map((item) => [getKey(item), previous.get(getKey(item)) ?? create(item)]),
  );
  childrenByKey.set(parent, current);
  const retained = new Set(current.values());
  const removed = [...parent.childNodes].filter((child) => !retained.has(child));
  for (const child of removed) child.remove();
  let next = parent.firstChild;
  for (const item of items) {
    const child = current.get(getKey(item));
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
    update?.(child, item);
  }
  return removed.length > 0;
}

/** Ignore the pointer briefly, so that a double click cannot hit a child that has just moved. */
export function blockPointer(element) {
  element.classList.add("pointer-blocked");
  clearTimeout(element.dataset.pointerTimer);
  element.dataset.pointerTimer = setTimeout(
    () => element.classList.remove("pointer-blocked"),
    POINTER_BLOCK_MS,
  );
}

export function createForm(selector, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h(selector, { onsubmit }, children);
}

/** Create an input for a class label, which suggests the existing labels. */
export const createLabelInput = (placeholder, value = "") =>
  h("input", {
    list: "labels",
    placeholder,
    defaultValue: value,
    required: true,
    pattern: ".*\\S.*",
    title: "A class name",
    maxLength: 100,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: false,
    "aria-label": "Name",
  });

/** `options` is an iterable of [value, text]. */
export const createSelect = (properties, options, selectedValue) =>
  h(
    "select",
    properties,
    [...options].map(([value, text]) =>
      h("option", { value, selected: value === selectedValue }, text),
    ),
  );

export const createField = (name, control) => h("label.field", h("small.clip", name), control);

export const createThumbnail = (src, alt = "") => h("img.thumb", { loading: "lazy", alt, src });

export const createMeter = (fraction) => h("span.meter", { "--fraction": fraction });

export const createEmptyState = (iconName, title, ...children) =>
  h("div.empty", createIcon(iconName), h("h3", title), children);

const ICON_PATHS = {
  axes: "M10 14V3M10 14h11M10 14l-7 7",
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM12 12l8-4.5M12 12v9M12 12L4 7.5",
  camera: "M3 7h13v10H3zM16 11l5-3v8l-5-3",
  chart: "M4 4v16h16M9 16v-5M13 16V7M17 16v-3",
  close: "M6 6l12 12M18 6L6 18",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  pause: "M8 5v14M16 5v14",
  play: "M7 5l12 7-12 7z",
  plus: "M12 5v14M5 12h14",
  pointer: "M5 4l14 6-6 2.5L10.5 19z",
  theme: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 8l4-4M12 13l7-7M12 18l8.5-8.5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.1",
};

export function createIcon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  path.setAttribute("d", ICON_PATHS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  return svg;
}

export const createIconButton = (iconName, title, onclick) =>
  h("button.flat.square", { title, "aria-label": title, onclick }, createIcon(iconName));
