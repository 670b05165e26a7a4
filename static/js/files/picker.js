// A dialog for choosing a folder or a file. A button with data-picks="folder", "file" or "text" fills the field beside it.

import { find, on } from '../dom.js';
import { refuse } from '../forms.js';
import { Refusal, call, count, folderOf, get, join, nameOf, refused, shown } from './api.js';

const SHOWN = '300';
const MAX_TEXT_BYTES = 1024 * 1024;

const dialog = find('#picker', HTMLDialogElement);
const form = find('form', HTMLFormElement, dialog);
const folderField = find('#picker-folder', HTMLInputElement);
const nameField = find('#picker-name', HTMLInputElement);
const entries = find('#picker-entries', HTMLElement);

/** The folder that is listed. Its field may say more, or have lost a line break. */
let folder = '';
let listings = 0;
/** @type {((path: string) => unknown) | undefined} */
let take;

const complain = refused((refusal) => refuse(form, refusal));

/**
 * @param {string} text
 * @param {string} className
 * @param {() => unknown} onclick
 */
function button(text, className, onclick) {
  return Object.assign(document.createElement('button'), { type: 'button', textContent: shown(text), className, onclick });
}

/** @param {string} path */
async function list(path) {
  const mine = (listings += 1);
  /** @type {{path: string, total: number, items: {name: string, kind: string}[]}} */
  const listing = await get('', { path, hidden: 'false', limit: SHOWN });
  if (mine !== listings) return;
  const hadFocus = entries.contains(document.activeElement);
  folder = folderField.value = listing.path;
  find('[data-result]', HTMLElement, form).replaceChildren();
  const rows = listing.items.map(({ name, kind }) => {
    const choose = () => (nameField.value = name);
    // A link is a folder if it can be listed.
    const enter = () => list(join(folder, name)).catch(kind === 'link' && !nameField.hidden ? choose : complain);
    const isEntered = kind === 'folder' || kind === 'link';
    return Object.assign(button(name, `entry ${kind}`, isEntered ? enter : choose), { disabled: !isEntered && nameField.hidden });
  });
  const rest = listing.total - rows.length;
  const remark = rest > 0 ? `${count(rest, 'more item')}. Type the name of the one you want.` : rows.length ? '' : 'This folder is empty.';
  entries.replaceChildren(...rows, Object.assign(document.createElement('p'), { className: 'soft', textContent: remark }));
  if (hadFocus) (rows.find((row) => !row.disabled) ?? folderField).focus();
}

async function listPlaces() {
  const pages = await Promise.all([get('/places'), get('/favourites')]);
  /** @type {{path: string, is_home?: boolean}[]} */
  const places = pages.flatMap((page) => page.items).filter((place, index, all) => all.findIndex(({ path }) => path === place.path) === index);
  const buttons = places.map(({ path, is_home }) => {
    const label = is_home ? 'Home' : path.split('/').slice(-2).join('/');
    return Object.assign(button(label, '', () => list(path).catch(complain)), { title: shown(path) });
  });
  find('#picker-places', HTMLElement).replaceChildren(...buttons);
}

/**
 * The dialog stays, with the reason, if `then` throws a Refusal.
 * @param {{heading: string, answer: string, start: string, name?: string}} question with a `name`, a file is chosen
 * @param {(path: string) => unknown} then
 */
export function pick({ heading, answer, start, name }, then) {
  find('#picker-heading', HTMLElement).textContent = heading;
  find('#picker-choose', HTMLElement).textContent = answer;
  [nameField.hidden, nameField.required, nameField.value, take] = [name === undefined, name !== undefined, name ?? '', then];
  [folder, folderField.value] = [start, start];
  entries.replaceChildren();
  dialog.showModal();
  // The places before it are about to be replaced.
  find('#picker-up', HTMLElement).focus();
  list(start).catch(refused(() => list(''))).catch(complain);
  listPlaces().catch(refused(() => {}));
}

on('click', '#picker-up', () => list(folderOf(folder)).catch(complain));

on('keydown', '#picker-folder', (_, event) => {
  if (event.key !== 'Enter' || event.isComposing) return;
  event.preventDefault();
  list(folderField.value).catch(complain);
});

// What was typed stands, even if a listing was on its way.
on('input', '#picker-folder', () => (listings += 1));

form.addEventListener('submit', async (event) => {
  event.preventDefault();
  const choose = async () => {
    if (folderField.value !== folder.replace(/[\r\n]/g, '') || !folder.startsWith('/')) await list(folderField.value);
    await take?.(nameField.hidden ? folder : join(folder, nameField.value));
    dialog.close();
  };
  await choose().catch(complain);
});

/** @param {string} path */
async function readText(path) {
  const { size } = await get('/details', { path });
  if (size > MAX_TEXT_BYTES) throw new Refusal(413, { detail: `${shown(nameOf(path))} is larger than 1 MB.` });
  const text = await (await call('/content', { path })).text();
  if (/[\0\uFFFD]/.test(text)) throw new Refusal(415, { detail: `${shown(nameOf(path))} is not text in UTF-8.` });
  return text;
}

on('click', '[data-picks]', (opener) => {
  const field = opener.parentElement?.querySelector('input, textarea');
  if (!(field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement)) return;
  const workDir = field.form?.querySelector('[name=work_dir], [name="values.work_dir"]');
  const base = workDir instanceof HTMLInputElement ? workDir.value : '';
  const fill = (/** @type {string} */ value) => {
    field.value = value;
    field.dispatchEvent(new Event('input', { bubbles: true }));
  };
  const { picks } = opener.dataset;
  if (picks === 'folder') return pick({ heading: 'Choose a folder', answer: 'Choose', start: field.value || base }, fill);
  if (picks === 'text') return pick({ heading: 'Choose a script', answer: 'Load', start: base, name: '' }, async (path) => fill(await readText(path)));
  const start = field.value.startsWith('/') ? folderOf(field.value) : base;
  pick({ heading: 'Choose a file', answer: 'Choose', start, name: field.value && nameOf(field.value) }, fill);
});
