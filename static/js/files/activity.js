// The panel of uploads and operations. Operations belong to the node, so they are found again after a reload.

import { find, holdFocus, notify } from '../dom.js';
import { AUTOMATIC, refresh } from '../live.js';
import { call, count, get, post, refused, size } from './api.js';
import { showPlaces } from './places.js';

/**
 * @typedef {object} Operation
 * @property {string} id
 * @property {string} title
 * @property {'running' | 'finished' | 'failed' | 'canceled'} state
 * @property {number} items_done
 * @property {number} bytes_done
 * @property {number | null} bytes_total
 * @property {string[]} problems
 * @property {number} problem_count
 */

const POLL_MS = 700;
const RETRY_MS = 5000;

const panel = find('#activity', HTMLElement);

/** One line of the panel. */
export class Activity {
  #row = document.importNode(find('.activity', HTMLElement, find('#activity-row', HTMLTemplateElement).content), true);
  #bar = find('progress', HTMLProgressElement, this.#row);
  #button = find('button', HTMLButtonElement, this.#row);

  /** @param {string} title */
  constructor(title) {
    find('[data-title]', HTMLElement, this.#row).textContent = title;
    this.#bar.ariaLabel = title;
    panel.append(this.#row);
    panel.hidden = false;
  }

  /**
   * @param {string} figures
   * @param {number | undefined} share from 0 to 1, if it is known
   * @param {() => unknown} cancel
   */
  running(figures, share, cancel) {
    if (share === undefined) this.#bar.removeAttribute('value');
    else this.#bar.value = share;
    this.#say(figures, 'Cancel', cancel);
  }

  /**
   * @param {string[]} problems the first few
   * @param {number} total
   * @param {() => unknown} [dismiss]
   */
  failed(problems, total, dismiss) {
    const items = problems.map((text) => Object.assign(document.createElement('li'), { className: 'refusal', textContent: text }));
    const list = find('ul', HTMLElement, this.#row);
    list.replaceChildren(...items, ...(total > items.length ? [Object.assign(document.createElement('li'), { textContent: `and ${total - items.length} more` })] : []));
    list.tabIndex = 0;
    this.#bar.hidden = true;
    this.#say(`ended with ${count(total, 'problem')}`, 'Dismiss', () => {
      this.remove();
      dismiss?.();
    });
  }

  remove() {
    const restoreFocus = holdFocus();
    this.#row.remove();
    panel.hidden = panel.childElementCount === 0;
    restoreFocus();
  }

  /**
   * @param {string} figures
   * @param {string} label
   * @param {() => unknown} act
   */
  #say(figures, label, act) {
    find('[data-figures]', HTMLElement, this.#row).textContent = figures;
    if (this.#button.textContent !== label) this.#button.textContent = label;
    this.#button.onclick = act;
  }
}

/** After files have changed. */
export function showChanges() {
  showPlaces();
  return refresh(AUTOMATIC);
}

/** @type {Map<string, Activity>} */
const running = new Map();
/** @type {Set<string>} */
const ended = new Set();
/** @type {number | undefined} */
let polling;

export const complain = refused(({ detail }) => notify(detail, 'bad'));

/**
 * @param {Operation} operation
 * @param {boolean} isAwaited whether this page is to tell how it ends
 */
function show({ id, title, state, ...it }, isAwaited) {
  if (ended.has(id)) return;
  if (state === 'running') {
    const activity = running.get(id) ?? new Activity(title);
    running.set(id, activity);
    const figures = it.bytes_total ? `${size(it.bytes_done)} of ${size(it.bytes_total)}` : count(it.items_done, 'item');
    const cancel = () => post(`/operations/${id}/cancel`).then(() => end(id, `Canceled: ${title}`), complain);
    return activity.running(figures, it.bytes_total ? it.bytes_done / it.bytes_total : undefined, cancel);
  }
  ended.add(id);
  if (state === 'failed') {
    new Activity(title).failed(it.problems, it.problem_count, () => call(`/operations/${id}`, {}, { method: 'DELETE' }).catch(complain));
  }
  if (isAwaited) end(id, { finished: `Done: ${title}`, canceled: `Canceled: ${title}`, failed: '' }[state]);
}

/**
 * One that was canceled may be stuck on a hung file system, so its end is not waited for.
 * @param {string} id
 * @param {string} news
 * @param {'ok' | 'bad'} [tone]
 */
function end(id, news, tone) {
  running.get(id)?.remove();
  running.delete(id);
  ended.add(id);
  if (news) notify(news, tone);
  showChanges();
}

async function poll() {
  clearTimeout(polling);
  if (document.hidden) return;
  const known = [...running.keys()];
  /** @type {{items: Operation[]} | undefined} */
  const page = await get('/operations', {}, { headers: AUTOMATIC }).catch(refused(() => undefined));
  for (const operation of page?.items ?? []) show(operation, running.has(operation.id));
  for (const id of page ? known : []) {
    if (running.has(id) && !page?.items.some((it) => it.id === id)) end(id, 'The node no longer knows how an operation ended. Check its result.', 'bad');
  }
  clearTimeout(polling);
  if (running.size > 0) polling = setTimeout(poll, page ? POLL_MS : RETRY_MS);
}

/** @param {object} work */
export async function start(work) {
  show(await (await post('/operations', work)).json(), true);
  if (running.size > 0) poll();
}

/**
 * Asks what to do about a name that is taken. The empty answer is to go back.
 * @param {string} detail
 * @param {'skip' | 'keep_both'} other the answer that is offered beside `replace`
 * @returns {Promise<string>}
 */
export async function askIfTaken(detail, other) {
  const dialog = find('#taken', HTMLDialogElement);
  const closed = () => new Promise((resolve) => dialog.addEventListener('close', () => resolve(dialog.returnValue), { once: true }));
  while (dialog.open) await closed();
  find('#taken-detail', HTMLElement).textContent = detail;
  for (const value of ['skip', 'keep_both']) find(`[value=${value}]`, HTMLElement, dialog).hidden = value !== other;
  dialog.returnValue = '';
  dialog.showModal();
  return closed();
}

document.addEventListener('visibilitychange', () => running.size > 0 && poll());
poll();
