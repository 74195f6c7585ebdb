"use strict";
// Changes only what differs, so that focus, typed text and a click under way survive an update.
function morph(shown, wanted) {
  const twins = new Map(identified(shown));
  const identities = new Map(identified(wanted).map(([identity, element]) => [element, identity]));
  let next = shown.firstChild;
  for (const node of [...wanted.childNodes]) {
    const twin = node.attributes ? twins.get(identities.get(node)) : next?.nodeType === node.nodeType && next;
    if (!twin) {
      shown.insertBefore(node, next);
      continue;
    }
    if (twin.parentNode === shown) {
      while (next !== twin) next = removed(next);
      next = next.nextSibling;
    } else shown.insertBefore(twin, next);
    if (!twin.isEqualNode(node)) update(twin, node);
  }
  while (next) next = removed(next);
}

// An element is never reused for another key, or a click could land on the wrong command.
function identified(parent) {
  const counts = new Map();
  return [...parent.children].map((element) => {
    const kind = `${element.nodeName} ${element.dataset.key ?? element.getAttribute("href")}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, element];
  });
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(shown, wanted) {
  if (!shown.attributes) return (shown.nodeValue = wanted.nodeValue);
  for (const { name } of [...shown.attributes]) name === "open" || wanted.hasAttribute(name) || shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) shown.getAttribute(name) === value || shown.setAttribute(name, value);
  morph(shown, wanted);
}

// If the focused element goes, the focus stays in what was around it.
function keepingFocus(change) {
  const around = [];
  for (let each = document.activeElement; each; each = each.parentElement) around.push(each);
  change();
  const nearest = around.find((each) => each.isConnected);
  if (nearest === document.activeElement || nearest === document.body) return;
  if (nearest !== around[0]) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}
