// Keeps a page up to date. Its one event stream says only that something changed; the page is then
// fetched again and each [data-live] part is morphed, so that focus, selection and scroll stay.

import htmx from '../vendor/htmx/htmx.esm.min.js';
import { find, holdFocus, localizeTimes } from './dom.js';

/** Marks a request that the viewer did not make, so that it does not keep their sign-in alive. */
export const AUTOMATIC = { 'Nodehouse-Refresh': '1' };
const RETRY_MS = 3000;

/** @type {EventSource | undefined} */
let stream;
/** @type {number | undefined} */
let retry;
/** @type {AbortController | undefined} */
let fetching;
let changedMeanwhile = false;

/**
 * Fetches the page again. Afterwards the document gets the event `refreshed`.
 * @param {Record<string, string>} [headers]
 */
export async function refresh(headers = {}) {
  fetching?.abort();
  const mine = (fetching = new AbortController());
  changedMeanwhile = false;
  try {
    const response = await fetch(location.href, { headers, signal: mine.signal });
    // Signed out, or the page's subject is gone: the browser shows what there is instead.
    if (response.redirected || [401, 403, 404, 422].includes(response.status)) return location.reload();
    if (response.ok) await show(new DOMParser().parseFromString(await response.text(), 'text/html'));
    setStale(!response.ok);
  } catch (error) {
    if (mine.signal.aborted) return;
    if (!(error instanceof TypeError)) throw error;
    setStale(true);
  } finally {
    if (fetching === mine) {
      fetching = undefined;
      if (changedMeanwhile) changed();
    }
  }
}

/**
 * Shows another view of the same page, such as another filter, without leaving it.
 * @param {URL | string} url
 * @param {'pushState' | 'replaceState'} [how]
 */
export function go(url, how = 'pushState') {
  history[how](null, '', url);
  return refresh();
}

/** @param {Document} fresh */
async function show(fresh) {
  localizeTimes(fresh);
  document.title = fresh.title;
  const restoreFocus = holdFocus();
  // A part that was given the focus would lose it with this attribute.
  if (document.activeElement?.matches('[id][tabindex="-1"]')) fresh.getElementById(document.activeElement.id)?.setAttribute('tabindex', '-1');
  const swaps = [...document.querySelectorAll('[data-live]')].map((target) => {
    const part = fresh.getElementById(target.id);
    if (!part || part.isEqualNode(target)) return undefined;
    return htmx.swap({ text: part.outerHTML, target, sourceElement: target, swap: 'outerMorph' });
  });
  await Promise.all(swaps);
  if (document.body.dataset.topics !== fresh.body.dataset.topics) {
    document.body.dataset.topics = fresh.body.dataset.topics;
    listen();
  }
  document.dispatchEvent(new Event('refreshed'));
  restoreFocus();
}

/**
 * Holds updates back while a form is being sent, since its answer may lead away from a page that is then gone.
 * @param {HTMLFormElement} form
 */
export function markBusy(form) {
  form.setAttribute('aria-busy', 'true');
  fetching?.abort();
}

function changed() {
  if (fetching) changedMeanwhile = true;
  else if (!document.hidden && !document.querySelector('form[aria-busy]')) refresh(AUTOMATIC);
}

/** @param {boolean} stale */
function setStale(stale) {
  find('#stale', HTMLElement).hidden = !stale;
}

function hangUp() {
  clearTimeout(retry);
  stream?.close();
}

/** The stream opens with an event, which covers whatever happened while nobody listened. */
function listen() {
  hangUp();
  const topics = document.body.dataset.topics?.trim();
  if (!topics || document.hidden) return;
  stream = new EventSource(`/events?${new URLSearchParams({ topics })}`);
  stream.addEventListener('message', changed);
  // A browser gives up for good on an error status, as from a proxy while the head restarts.
  stream.addEventListener('error', () => {
    hangUp();
    retry = setTimeout(() => {
      changed();
      listen();
    }, RETRY_MS);
  });
}

document.addEventListener('visibilitychange', listen);
addEventListener('pagehide', hangUp);
addEventListener('pageshow', (event) => event.persisted && listen());
listen();
