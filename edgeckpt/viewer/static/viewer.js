// Keys, and live pages. Every page works without this script.
"use strict";

const POLL_MS = 1000;
const REST = 4; // times as long as an update took, so that the agent keeps the processor
const one = (selector) => document.querySelector(selector);

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const bound = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === event.key);
  const rows = [...document.querySelectorAll("[data-row]")];
  const move = { j: 1, k: -1 }[event.key];
  if (bound) bound.matches("input") ? bound.focus() : bound.click();
  else if (move) rows[rows.indexOf(document.activeElement) + move]?.focus();
  else return;
  event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  const text = document.getElementById(target.dataset.copy);
  getSelection().selectAllChildren(text); // a page from another machine gets no clipboard
  await navigator.clipboard?.writeText(text.textContent);
  target.textContent = navigator.clipboard ? "Copied" : "Selected";
});

// Makes `old` equal to `fresh`, and keeps what the reader has opened, focused, typed or is playing.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("form")) return;
  // An attachment's address names the checkpoint, so it changes though its bytes do not.
  const isLoaded = (old.naturalWidth || old.played?.length) && old.dataset.digest === fresh.dataset.digest;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || (name === "src" && isLoaded)) continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) {
      old.setAttribute(name, fresh.getAttribute(name));
    }
  }
  patchChildren(old, fresh);
}

// Text is matched apart from elements, so that white space never makes an element move.
function patchChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const spare = new Map();
  for (const child of old.children) spare.set(keyOf(child), [...(spare.get(keyOf(child)) ?? []), child]);
  if (!spare.size && old.innerHTML === fresh.innerHTML) return;
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  const isWanted = new Set(wanted);
  for (const child of [...old.childNodes]) if (!isWanted.has(child)) child.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

const root = document.documentElement;
const toEnd = () => scrollTo(0, root.scrollHeight);
const isAtEnd = () => one("[data-at-end]") && scrollY + innerHeight > root.scrollHeight - 80;

async function update() {
  const headers = { "If-None-Match": `"${document.body.dataset.version}"` };
  const response = await fetch(location.href, { headers });
  if (response.status === 304) return "live";
  if (!response.ok) return { 403: "restarted", 404: "removed" }[response.status] ?? "unreadable";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const follows = isAtEnd();
  document.body.dataset.version = fresh.body.dataset.version;
  patch(one("#page"), fresh.querySelector("#page"));
  if (follows) toEnd();
  return "live";
}

async function keepLive() {
  for (let pause = 0; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const started = performance.now();
    const status = document.hidden ? "live" : await update().catch(() => "offline");
    if (one("#live").value !== status) one("#live").value = one("#live").className = status;
    pause = Math.max(POLL_MS, REST * (performance.now() - started));
  }
}

const step = one("[aria-current=step]");
if (step?.closest("aside")) step.closest("aside").scrollTop = step.offsetTop - innerHeight / 2;
else step?.scrollIntoView({ block: "center" });
const isFresh = performance.getEntriesByType("navigation")[0]?.type !== "back_forward";
if (one("[data-at-end]") && !location.hash && isFresh) {
  toEnd();
  addEventListener("load", toEnd); // images have their size by then
}
if (document.body.dataset.version) keepLive();
