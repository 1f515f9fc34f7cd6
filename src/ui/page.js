// Keeps a page up to date. The server writes all of the HTML, and every page works without this script.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 25000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const connection = /** @type {HTMLElement} */ (document.getElementById("connection"));
const pulse = document.getElementById("pulse");

/**
 * Each part of the page as the server last wrote it, by its id.
 * @type {Map<string, string>}
 */
const written = new Map([...main.children].map((part) => [part.id, part.outerHTML]));

/**
 * Replaces a part, and keeps its open details and the keyboard's place in it.
 * @param {Element} old
 * @param {Element} fresh
 */
function replace(old, fresh) {
  const wereOpen = [...old.querySelectorAll("details")].map((details) => details.open);
  for (const [index, details] of [...fresh.querySelectorAll("details")].entries()) {
    details.open = wereOpen[index] ?? false;
  }
  const summary = [...old.querySelectorAll("summary")].indexOf(/** @type {HTMLElement} */ (document.activeElement));
  old.replaceWith(fresh);
  fresh.querySelectorAll("summary")[summary]?.focus({ preventScroll: true });
}

/**
 * Brings the page in line with a newer copy of it. A part that has not changed is left alone.
 * @param {Document} page
 */
function show(page) {
  const parts = [...(page.querySelector("main")?.children ?? [])];
  const focused = document.activeElement;
  for (const old of [...main.children]) {
    if (!parts.some((part) => part.id === old.id)) old.remove();
  }
  for (const [index, fresh] of parts.entries()) {
    const html = fresh.outerHTML;
    const old = [...main.children].find((part) => part.id === fresh.id);
    if (!old) main.insertBefore(fresh, main.children[index] ?? null);
    else if (written.get(fresh.id) !== html) replace(old, fresh);
    written.set(fresh.id, html);
    const part = document.getElementById(fresh.id);
    if (part && main.children[index] !== part) main.insertBefore(part, main.children[index] ?? null);
  }
  if (focused instanceof HTMLAnchorElement && !focused.isConnected) {
    [...main.querySelectorAll("a")].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  document.title = page.title;
}

/**
 * Says why the page is out of date, or with no reason that it is not.
 * @param {string} why
 */
function setTrouble(why) {
  const text = why && `This page is out of date: ${why}`;
  if (connection.textContent !== text) connection.textContent = text;
  connection.hidden = !why;
  main.classList.toggle("stale", Boolean(why));
  if (pulse && !why) pulse.textContent = `live, ${new Date().toISOString().slice(11, 19)} UTC`;
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // An error page has turned out to be a form, which must stay as it was when the person read it.
    if (page.querySelector("main:not([data-live])")) return location.replace(location.href);
    // What is on the screen is more use than an error page, unless it is one already or its object has gone.
    if (response.ok || response.status === 404 || (main.querySelector("#error") && page.querySelector("main"))) {
      show(page);
      setTrouble("");
    } else {
      setTrouble((page.getElementById("why") ?? page.body).textContent || response.statusText);
    }
  } catch {
    setTrouble("haldane ui does not answer. If it has stopped, start it again and open its new link.");
  }
}

async function follow() {
  // Selected text would be lost, and a hidden tab need not ask the cluster.
  if (document.hidden || (document.getSelection()?.toString() && !(document.activeElement instanceof HTMLInputElement))) {
    if (pulse) pulse.textContent = "paused while text is selected";
  } else {
    await refresh();
  }
  setTimeout(follow, REFRESH_MS);
}

if ("live" in main.dataset) {
  setTrouble("");
  setTimeout(follow, REFRESH_MS);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  // So that a reload, or the next day, does not say again that a command was accepted.
  const address = new URL(location.href);
  address.searchParams.delete("accepted");
  if (address.href !== location.href) setTimeout(() => history.replaceState(null, "", address), 4 * REFRESH_MS);
}

// A command takes a moment, and a second click would give it twice.
const send = document.getElementById("send");
if (send instanceof HTMLButtonElement) {
  send.form?.addEventListener("submit", () => {
    send.disabled = true;
    send.textContent = "Waiting for the controller…";
  });
  window.addEventListener("pageshow", (event) => event.persisted && location.reload());
}
