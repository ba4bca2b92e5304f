// Every page works without this script. It adds live updates, drag-to-zoom, the sign-in link and the `/` key.
"use strict";

/**
 * @param {Element} main
 * @param {string} html
 */
function replaceContent(main, html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const newMain = page.querySelector("main");
  if (newMain && !newMain.isEqualNode(main)) main.replaceWith(newMain);
  document.title = page.title;
}

/** Replaces a live page's content, unless the page is hidden or has a selection or the focus. */
async function refreshPage() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const selection = getSelection();
  const isSelecting = selection !== null && !selection.isCollapsed;
  const isBusy = document.hidden || isSelecting || main.querySelector(":focus-visible") !== null;
  try {
    const response = isBusy ? null : await fetch(location.href);
    if (response && response.ok) replaceContent(main, await response.text());
  } finally {
    setTimeout(refreshPage, 1500);
  }
}

/** Submits the token in the URL fragment, which the browser never sends to a server. */
function signIn() {
  const token = document.querySelector("input[name=token]");
  if (!(token instanceof HTMLInputElement && token.form && location.pathname === "/login" && location.hash)) return;
  token.value = location.hash.slice(1);
  history.replaceState(null, "", "/login");
  token.form.submit();
}

/**
 * Selects the points within a drag, and zooms to them when it ends.
 * @param {PointerEvent} downEvent
 */
function startZoom(downEvent) {
  if (!(downEvent.target instanceof Element && downEvent.target.closest("[data-zoom]"))) return;
  const dots = [...document.querySelectorAll("[data-time]")].map((dot) => {
    const box = dot.getBoundingClientRect();
    return { dot, x: box.x + box.width / 2, time: dot.getAttribute("data-time") || "" };
  });
  /** @param {PointerEvent} pointer */
  const selectDots = (pointer) => {
    const hasMoved = Math.abs(pointer.x - downEvent.x) > 8;
    return dots.filter(({ dot, x }) => {
      const isWithinDrag = (x - downEvent.x) * (x - pointer.x) <= 0;
      return dot.classList.toggle("selected", hasMoved && isWithinDrag);
    });
  };
  const dragController = new AbortController();
  const listenerOptions = { signal: dragController.signal };
  /** @param {PointerEvent} upEvent */
  const endZoom = (upEvent) => {
    dragController.abort();
    const times = selectDots(upEvent.type === "pointerup" ? upEvent : downEvent).map(({ time }) => time);
    if (times.length > 1) location.search = `${new URLSearchParams({ from: times[0], to: times[times.length - 1] })}`;
  };
  addEventListener("pointermove", selectDots, listenerOptions);
  addEventListener("dragstart", (event) => event.preventDefault(), listenerOptions);
  addEventListener("pointercancel", endZoom, listenerOptions);
  addEventListener("pointerup", endZoom, listenerOptions);
}

/** @param {KeyboardEvent} event */
function focusFilter(event) {
  const filter = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || !(filter instanceof HTMLElement)) return;
  event.preventDefault();
  filter.focus();
}

setTimeout(refreshPage, 1000);
signIn();
addEventListener("pointerdown", startZoom);
addEventListener("keydown", focusFilter);
