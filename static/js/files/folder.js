// The page of a folder: its buttons and dialogs.

import { confirmed, find, inWords, on } from '../dom.js';
import { clearRefusal, refuse } from '../forms.js';
import { go } from '../live.js';
import { askIfTaken, complain, showChanges, start } from './activity.js';
import { Refusal, address, call, count, get, join, nameOf, pathOf, post, refused } from './api.js';
import { showModes } from './modes.js';
import { pick } from './picker.js';
import { showPlaces } from './places.js';
import './uploads.js';

/** @typedef {{folder: string, names: string[], paths: string[], subject: string, boxes: HTMLInputElement[]}} Chosen */

const NAMES_IN_QUESTION = 5;

const here = () => pathOf(find('#folder', HTMLElement));
const field = (/** @type {string} */ name) => find(`dialog [name=${name}]`, HTMLInputElement);

/**
 * A button in a row is for that row, and any other for the rows that are ticked.
 * @param {HTMLElement} button
 * @returns {Chosen}
 */
function chosenBy(button) {
  const found = button.closest('tr')?.querySelectorAll('[data-row]') ?? document.querySelectorAll('[data-row]:checked');
  const boxes = [...found].filter((box) => box instanceof HTMLInputElement);
  const names = boxes.map((box) => decodeURIComponent(box.value));
  const subject = inWords(boxes.map((box) => box.dataset.row ?? ''), NAMES_IN_QUESTION);
  const folder = here();
  return { folder, names, boxes, paths: names.map((name) => join(folder, name)), subject };
}

/** What the open dialog is about. */
let chosen = chosenBy(document.body);

/**
 * @param {string} id
 * @param {string} name of the field to fill
 * @param {string} value
 */
function ask(id, name, value) {
  const dialog = find(`#${id}`, HTMLDialogElement);
  find('form', HTMLFormElement, dialog).reset();
  clearRefusal();
  find('[data-subject]', HTMLElement, dialog).textContent = chosen.subject;
  field(name).value = value;
  dialog.showModal();
  field(name).focus();
  field(name).setSelectionRange(0, value.indexOf('.', 1) >>> 0);
}

/** @param {'copy' | 'move'} action */
function transfer(action) {
  const { paths, folder, subject } = chosen;
  const verb = action === 'copy' ? 'Copy' : 'Move';
  pick({ heading: `${verb} ${subject}`, answer: `${verb} here`, start: folder }, async (to) => {
    const work = { action, paths, to, if_taken: to === folder ? 'keep_both' : 'refuse' };
    await start(work).catch(refused(async (refusal) => {
      if (refusal.status !== 412) throw refusal;
      const answer = await askIfTaken(refusal.detail, 'keep_both');
      if (answer) await start({ ...work, if_taken: answer });
    }));
  });
}

/** @type {Record<string, (chosen: Chosen) => unknown>} */
const TOOLS = {
  copy: () => transfer('copy'),
  move: () => transfer('move'),
  rename: ({ names }) => ask('rename', 'name', names[0]),
  pack: ({ names, folder }) => ask('pack', 'to', `${names.length === 1 ? names[0] : nameOf(folder)}.tar.gz`),
  unpack: ({ paths }) => start({ action: 'unpack', paths }),

  chmod({ boxes }) {
    ask('chmod', 'mode', '');
    showModes(boxes.filter((box) => box.dataset.kind !== 'link').map((box) => parseInt(box.dataset.mode ?? '', 8)));
  },

  async download({ folder, names, paths, boxes }) {
    const kind = boxes[0].dataset.kind === 'link' ? (await get('/details', { path: paths[0] })).kind : boxes[0].dataset.kind;
    const route = names.length > 1 || kind === 'folder' ? '/zip' : '/content';
    const parameters = { path: names.length > 1 ? folder : paths[0], ...(names.length > 1 && { names: names.join('/') }) };
    // A browser's list of downloads would not say why one failed.
    await (await call(route, parameters)).body?.cancel();
    const href = address(`/api/v1/files${route}`, parameters);
    Object.assign(document.createElement('a'), { href, download: '' }).click();
  },

  async delete({ paths, subject, boxes }) {
    const folders = boxes.filter((box) => box.dataset.kind === 'folder').length;
    const detail = `${folders ? `All that is in ${count(folders, 'folder')} goes too. ` : ''}This cannot be undone.`;
    if (await confirmed(`Delete ${subject}?`, detail, 'Delete')) await start({ action: 'delete', paths });
  },
};

/** @param {string} name of a field that holds a name in this folder */
function named(name) {
  if (!field(name).value.trim()) throw new Refusal(422, { field: name, detail: 'Type a name.' });
  if (/^~(\/|$)/.test(field(name).value)) throw new Refusal(422, { field: name, detail: 'Type a name for this folder. Here, ~ does not stand for your home.' });
  return join(here(), field(name).value);
}

/** @type {Record<string, () => unknown>} */
const DIALOGS = {
  async 'go-to'() {
    const typed = field('place').value.trim();
    const { path, kind } = await get('/details', { path: /^[~/]/.test(typed) ? typed : join(here(), typed) });
    if (kind === 'folder') await go(address('/files', { path }));
    else location.assign(address('/files', { path }));
  },
  'new-file': () => post('', { path: named('file'), kind: 'file' }).then(showChanges),
  'new-folder': () => post('', { path: named('folder'), kind: 'folder' }).then(showChanges),
  // A text field drops line breaks.
  rename: () => field('name').value === chosen.names[0].replace(/[\r\n]/g, '') || post('/rename', { path: chosen.paths[0], to: named('name') }).then(showChanges),
  pack: () => start({ action: 'pack', paths: chosen.paths, to: named('to') }),
  chmod() {
    if (!field('mode').value.trim()) throw new Refusal(422, { field: 'mode', detail: 'Change a box, or type a mode.' });
    return start({ action: 'chmod', paths: chosen.paths, mode: field('mode').value, recursive: field('recursive').checked });
  },
};

on('click', '[data-tool]', async (button) => {
  chosen = chosenBy(button);
  await Promise.resolve(TOOLS[button.dataset.tool ?? ''](chosen)).catch(complain);
});

on('submit', 'form[data-does]', async (form, event) => {
  event.preventDefault();
  if (!(form instanceof HTMLFormElement) || form.hasAttribute('aria-busy')) return;
  clearRefusal();
  form.setAttribute('aria-busy', 'true');
  const carryOut = async () => {
    await DIALOGS[form.dataset.does ?? '']();
    form.closest('dialog')?.close();
    form.reset();
  };
  await carryOut().catch(refused((refusal) => refuse(form, refusal))).finally(() => form.removeAttribute('aria-busy'));
});

/** @param {string} path */
const unmark = (path) => call('/favourites', { path }, { method: 'DELETE' });

on('click', '#favourite', (button) => (button.ariaPressed === 'true' ? unmark(here()) : post('/favourites', { path: here() })).then(showChanges, complain));
on('click', '[data-unmarks]', (button) => unmark(decodeURIComponent(button.dataset.unmarks ?? '')).then(showChanges, complain));

// Staying on the page keeps its uploads going.
on('click', 'a[data-place]', (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute('href') ?? '');
});

let shownFolder = here();
document.addEventListener('refreshed', () => {
  if (shownFolder === here()) return;
  shownFolder = here();
  const parameters = new URLSearchParams(location.search);
  find('[name=q]', HTMLInputElement).value = parameters.get('q') ?? '';
  find('[name=hidden]', HTMLInputElement).checked = parameters.get('hidden') === 'true';
  showPlaces();
});
