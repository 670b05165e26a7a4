// The shell page: a tab for each of the user's shells. One is attached when it is first shown, so a
// second window takes from the first only the shell that it shows.

import { confirmed, find, notify, on } from '../dom.js';
import { NO_ANSWER, problemOf } from '../forms.js';
import { Connection } from './connection.js';
import { createTerminal, isFindKey } from './terminal.js';

/** @typedef {import('./connection.js').Shell} Shell */

const HIGHLIGHT = {
  matchBackground: '#4a3b12', matchOverviewRuler: '#4a3b12',
  activeMatchBackground: '#2f4a7d', activeMatchBorder: '#f0bf5c', activeMatchColorOverviewRuler: '#f0bf5c',
};
const WAYS_ON = { displaced: 'Show it here', signed_out: 'Sign in', ended: 'Close tab' };

const panes = find('#panes', HTMLElement);
const query = find('#find input', HTMLInputElement);
const matches = find('#matches', HTMLElement);
const screenReader = find('#screen-reader', HTMLInputElement);
/** @type {Tab[]} */
const tabs = [];
/** @type {Tab | undefined} */
let current;
let tabsMade = 0;

/** @param {string} template */
function copyOf(template) {
  return find('*', HTMLElement, document.importNode(find(template, HTMLTemplateElement).content, true));
}

class Tab {
  /** @type {(ReturnType<typeof createTerminal> & {connection: Connection}) | undefined} */
  view;
  #handle = copyOf('#tab');
  #pane = copyOf('#pane');
  #name;

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.#name = `${(tabsMade += 1)}: ${shell.job === null ? shell.node : `job ${shell.job} on ${shell.node}`}`;
    const [choose, close] = this.#handle.children;
    choose.textContent = this.#name;
    choose.addEventListener('click', () => show(this));
    close.ariaLabel = `Close shell ${this.#name}`;
    close.addEventListener('click', () => this.#close());
    find('button', HTMLElement, this.#pane).addEventListener('click', () => this.#goOn());
    Object.assign(this.#pane, { ariaLabel: `Shell ${this.#name}`, hidden: true });
    find('#tabs', HTMLElement).append(this.#handle);
    panes.append(this.#pane);
    tabs.push(this);
  }

  /** @param {boolean} isShown */
  setShown(isShown) {
    this.#pane.hidden = !isShown;
    this.#handle.children[0].ariaCurrent = isShown ? 'true' : null;
    if (!isShown) return;
    this.view ??= this.#createView();
    this.view.terminal.options.screenReaderMode = screenReader.checked;
    this.view.fit();
    this.view.connection.wake();
    this.view.terminal.focus();
  }

  #createView() {
    const view = createTerminal(find('.screen', HTMLElement, this.#pane));
    view.search.onDidChangeResults(({ resultIndex, resultCount }) => {
      if (this === current && query.value) matches.textContent = resultCount ? `${resultIndex + 1 || '?'} of ${resultCount}` : 'No match';
    });
    return { ...view, connection: new Connection(this.shell, view.terminal, () => this.#showStatus()) };
  }

  #showStatus() {
    const { reason, message = '' } = this.view?.connection.status ?? { reason: 'resting' };
    const note = find('.note', HTMLElement, this.#pane);
    const way = Object.entries(WAYS_ON).find(([when]) => when === reason)?.[1];
    Object.assign(note, { hidden: !message, className: `note row ${reason === 'ended' ? '' : 'wait'}` });
    find('p', HTMLElement, note).textContent = message;
    Object.assign(find('button', HTMLElement, note), { hidden: !way, textContent: way });
    this.#pane.dataset.status = reason;
    this.#handle.classList.toggle('ended', reason === 'ended');
  }

  #goOn() {
    const reason = this.view?.connection.status.reason;
    if (reason === 'ended') return this.#remove();
    if (reason === 'signed_out') return location.reload();
    this.view?.connection.attach();
    this.view?.terminal.focus();
  }

  async #close() {
    if (this.view?.connection.status.reason !== 'ended') {
      const detail = 'What runs in it is hung up. What runs under tmux or nohup goes on.';
      if (!(await confirmed(`Close shell ${this.#name}?`, detail, 'Close shell'))) return;
      const closed = await call('DELETE', `/${this.shell.id}`);
      if ('detail' in closed && closed.status !== 404) return notify(closed.detail, 'bad');
    }
    this.#remove();
  }

  #remove() {
    const index = tabs.indexOf(this);
    if (index < 0) return;
    tabs.splice(index, 1);
    this.view?.connection.detach({ reason: 'ended' });
    this.view?.terminal.dispose();
    this.#handle.remove();
    this.#pane.remove();
    show(this === current ? tabs[Math.max(index - 1, 0)] : current);
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<{answer: any} | {detail: string, status?: number}>}
 */
async function call(method, path, body) {
  const response = await fetch(`/api/v1/shells${path}`, { method, body: JSON.stringify(body) }).catch(() => undefined);
  if (!response) return NO_ANSWER;
  if (!response.ok) return { ...(await problemOf(response)), status: response.status };
  return { answer: response.status === 204 ? undefined : await response.json() };
}

/**
 * @param {Tab | undefined} tab
 * @param {string} [trouble] why there is none
 */
function show(tab, trouble) {
  current = tab;
  for (const other of tabs) other.setShown(other === tab);
  for (const tools of ['#find', '#way-out', '#touch-keys']) find(tools, HTMLElement).hidden = !tab;
  find('#no-shell', HTMLElement).hidden = Boolean(tab);
  const hint = 'A shell goes on when you leave this page, and is here again when you come back.';
  Object.assign(find('#no-shell-detail', HTMLElement), { textContent: trouble ?? hint, className: trouble ? 'refusal' : 'soft' });
  if (!tab && tabsMade > 0) find('#first-shell', HTMLElement).focus();
  matches.textContent = '';
  // So that a reload comes back to this shell, and opens no other.
  history.replaceState(null, '', tab ? `/shell#${tab.shell.id}` : `/shell${trouble ? location.search : ''}`);
}

/** Where the page's address asks for a shell. */
function askedPlace() {
  const asked = new URLSearchParams(location.search);
  const stated = ['cluster', 'node', 'job', 'folder'].map((name) => [name, asked.get(name)]).filter(([, value]) => value);
  return Object.fromEntries(stated.map(([name, value]) => [name, name === 'job' && /^\d+$/.test(value ?? '') ? Number(value) : value]));
}

/** @param {object} place */
async function open(place) {
  const buttons = ['#new-shell', '#first-shell'].map((button) => find(button, HTMLButtonElement));
  for (const button of buttons) button.disabled = true;
  const { cols: columns, rows } = current?.view?.terminal ?? {};
  const opened = await call('POST', '', { ...place, columns, rows });
  for (const button of buttons) button.disabled = false;
  if ('answer' in opened) return show(new Tab(opened.answer));
  if (!tabs.length) return show(undefined, opened.detail);
  show(current ?? tabs.at(-1));
  notify(opened.detail, 'bad');
}

/** @param {'findPrevious' | 'findNext'} way */
function search(way, incremental = false) {
  if (!query.value) matches.textContent = '';
  current?.view?.search[way](query.value, { incremental, decorations: HIGHLIGHT });
}

on('click', '#new-shell', () => open({}));
on('click', '#first-shell', () => open(askedPlace()));
on('click', '#find-later', () => search('findNext'));
on('input', '#find', () => search('findPrevious', true));
on('submit', '#find', (_, event) => {
  event.preventDefault();
  search('findPrevious');
});

on('keydown', '#find', (_, event) => {
  if (event.isComposing) return;
  if (event.key === 'Enter' && event.shiftKey) {
    event.preventDefault();
    search('findNext');
  } else if (event.key === 'Escape') {
    query.value = '';
    search('findNext');
    current?.view?.terminal.focus();
  }
});

on('keydown', 'body', (_, event) => {
  if (!isFindKey(event)) return;
  event.preventDefault();
  query.select();
  query.focus();
});

// A phone's keyboard lacks these keys. Pressing one must not take the focus, which would put the keyboard away.
on('pointerdown', '#touch-keys button', (_, event) => event.preventDefault());
on('click', '#touch-keys button', ({ dataset: { types, arrow } }) => {
  const terminal = current?.view?.terminal;
  const lead = terminal?.modes.applicationCursorKeysMode ? '\x1bO' : '\x1b[';
  terminal?.input(types ? String.fromCharCode(parseInt(types, 16)) : lead + arrow);
});

screenReader.checked = localStorage.getItem('shell-screen-reader') === 'true';
screenReader.addEventListener('change', () => {
  localStorage.setItem('shell-screen-reader', String(screenReader.checked));
  current?.setShown(true);
});

function wake() {
  if (!document.hidden) for (const tab of tabs) tab.view?.connection.wake();
}
document.addEventListener('visibilitychange', wake);
addEventListener('online', wake);

const listed = await call('GET', '');
if ('answer' in listed) {
  for (const shell of listed.answer.items) new Tab(shell);
  const [place, id] = [askedPlace(), location.hash.slice(1)];
  const isPlaceAsked = Object.keys(place).length > 0;
  if (!isPlaceAsked && (tabs.length || id)) show(tabs.find((tab) => tab.shell.id === id) ?? tabs.at(-1));
  else if (!panes.hasAttribute('data-asks-first')) await open(place);
  else show(undefined, `Another site's link asks for a shell${place.folder ? ` in ${place.folder}` : ''}.`);
} else {
  show(undefined, listed.detail);
}
