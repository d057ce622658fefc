// Builds elements and brings the page up to date with them. A string only ever becomes a text node or an attribute.

const handlers = ["onclick", "onsubmit", "oninput", "onchange"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) element[name] = value;
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

// Leaving out what is falsy lets a view write `condition && element`.
const present = (children) => children.flat(Infinity).filter(Boolean);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// patch changes only what differs, so focus, selection and typed text outlast a refresh. An element with a data-key is
// never reused for another key: a button must not come to mean another message while it has the focus.
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const kept = Map.groupBy(parent.childNodes, identity);
  const pairs = wanted.map((next) => [kept.get(identity(next))?.shift(), next]);
  for (const unused of [...kept.values()].flat()) unused.remove();
  let place = parent.firstChild;
  for (const [old, next] of pairs) {
    if (old) update(old, next);
    // Moving a node would end its focus or selection, so the others move around it.
    if (old && (old === place || (place && isHeld(old) && follows(old, place)))) place = old.nextSibling;
    else parent.insertBefore(old ?? next, place);
  }
}

const identity = (node) => `${node.nodeName} ${node.classList?.[0]} ${node.dataset?.key}`;

const isHeld = (node) => node.contains(document.activeElement) || (!getSelection().isCollapsed && node.contains(getSelection().anchorNode));

const follows = (node, other) => other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;

// Only the letters that differ are replaced, so that a selection of the others stays.
function updateText(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === text[start]) start++;
  while (start + end < most && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function update(old, next) {
  if (old instanceof Text) {
    if (old.data !== next.data) updateText(old, next.data);
    return;
  }
  if (old instanceof HTMLInputElement && old.defaultValue !== next.defaultValue && old.value !== next.value) old.value = next.value;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = next[name];
  patch(old, [...next.childNodes]);
}
