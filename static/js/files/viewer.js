// Shows a text file of any size through a window of a few thousand lines, and follows it as it grows.

import { find, on } from '../dom.js';
import { AUTOMATIC } from '../live.js';
import { readable } from '../output.js';
import { call, get, pathOf, refused, size as sizeOf } from './api.js';

const WINDOW_BYTES = 256 * 1024;
const MAX_FOLLOWED_BYTES = 4 * WINDOW_BYTES;
/** Of what is shown, read again with what follows, to tell a file that was rewritten from one that grew. */
const OVERLAP_BYTES = 256;
const FOLLOW_MS = 1000;
const LOG_NAME = /\.(log|out|err|[oe]\d+)$/i;

const pane = find('#text', HTMLElement);
const follow = find('#follow', HTMLInputElement);
const remark = find('#remark', HTMLElement);
const path = pathOf(pane);

/** What is shown: the bytes from `start` to `end` of the file that had this `inode`. */
const view = { start: 0, end: 0, inode: '' };
/** The last of them. */
let tail = new Uint8Array();
let size = Number(pane.dataset.size);
let encoding = 'utf-8';
let decoder = new TextDecoder();
/** The line that has not ended yet. */
let [line, lineNode] = ['', new Text()];
/** Reads take turns. */
let turn = Promise.resolve();
/** @type {number | undefined} */
let following;

/** @param {string} text */
function say(text) {
  [remark.textContent, remark.hidden] = [text, !text];
}

/** @param {() => Promise<void>} step */
function inTurn(step) {
  const broken = (/** @type {unknown} */ error) => (error instanceof TypeError ? say('The connection broke off.') : refused(({ detail }) => say(detail))(error));
  turn = turn.then(step).catch(broken).catch(reportError);
  return turn;
}

/**
 * @param {number} start
 * @param {number} length
 */
async function read(start, length) {
  if (start >= size) return { bytes: new Uint8Array(), inode: '' };
  const response = await call('/content', { path }, { headers: { Range: `bytes=${start}-${start + length - 1}`, ...AUTOMATIC } });
  size = Number(response.headers.get('content-range')?.split('/')[1] ?? size);
  return { bytes: new Uint8Array(await response.arrayBuffer()), inode: response.headers.get('etag')?.split('-')[0] ?? '' };
}

async function measure() {
  ({ size } = await get('/details', { path }, { headers: AUTOMATIC }));
}

/** @param {Uint8Array} bytes */
function append(bytes) {
  const text = line + decoder.decode(bytes, { stream: true });
  const cut = text.lastIndexOf('\n') + 1;
  lineNode.before(readable(text.slice(0, cut)));
  line = text.slice(cut);
  lineNode.data = readable(line);
  view.end += bytes.length;
  tail = Uint8Array.of(...tail, ...bytes.subarray(-OVERLAP_BYTES)).slice(-OVERLAP_BYTES);
  const isWhole = view.start === 0 && view.end >= size;
  find('#steps', HTMLElement).hidden = isWhole;
  find('#size', HTMLElement).textContent = sizeOf(size);
  find('#position', HTMLElement).textContent = `Bytes ${view.start.toLocaleString('en')} to ${view.end.toLocaleString('en')} of ${size.toLocaleString('en')}`;
  for (const name of ['start', 'earlier']) find(`[data-shows=${name}]`, HTMLButtonElement).disabled = view.start === 0;
  find('[data-shows=later]', HTMLButtonElement).disabled = view.end >= size;
}

/**
 * Shows these bytes, less the broken line at an end that was not asked for.
 * @param {number} start
 * @param {number} end
 * @param {'start' | 'end'} fixed
 */
async function show(start, end, fixed) {
  start = Math.max(start, 0);
  if (encoding !== 'utf-8') start -= start % 2;
  const window = await read(start, Math.max(end - start, 1));
  let { bytes } = window;
  if (encoding === 'utf-8') {
    const skipped = fixed === 'end' && start > 0 ? bytes.subarray(0, -1).indexOf(10) + 1 : 0;
    const kept = fixed === 'start' && start + bytes.length < size ? bytes.lastIndexOf(10) + 1 : 0;
    [start, bytes] = [start + skipped, bytes.subarray(skipped, kept || undefined)];
  }
  Object.assign(view, { start, end: start, inode: window.inode });
  [decoder, line, lineNode, tail] = [new TextDecoder(encoding), '', new Text(), new Uint8Array()];
  pane.replaceChildren(lineNode);
  say(size === 0 ? 'This file is empty.' : '');
  append(bytes);
  pane.scrollTop = fixed === 'end' ? pane.scrollHeight : 0;
}

/** @type {Record<string, () => Promise<void>>} */
const STEPS = {
  start: () => show(0, WINDOW_BYTES, 'start'),
  earlier: () => show(view.start - WINDOW_BYTES, view.start, 'end'),
  later: () => show(view.end, view.end + WINDOW_BYTES, 'start'),
  end: () => measure().then(() => show(size - WINDOW_BYTES, size, 'end')),
};

/** A log that was emptied, replaced, or grew faster than anyone reads, is shown from its end anew. */
async function catchUp() {
  await measure();
  say(size === 0 ? 'This file is empty.' : '');
  if (size === view.end) return;
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  const isFull = size - view.start > MAX_FOLLOWED_BYTES;
  // Someone who is reading further up keeps their place.
  if (isFull && !isAtEnd) return;
  const more = size > view.end && !isFull ? await read(view.end - tail.length, MAX_FOLLOWED_BYTES) : undefined;
  if (more?.inode !== view.inode || tail.some((byte, at) => byte !== more.bytes[at])) return show(size - WINDOW_BYTES, size, 'end');
  append(more.bytes.subarray(tail.length));
  if (isAtEnd) pane.scrollTop = pane.scrollHeight;
}

async function keepUp() {
  clearTimeout(following);
  if (!follow.checked || document.hidden) return;
  await inTurn(catchUp);
  clearTimeout(following);
  following = setTimeout(keepUp, FOLLOW_MS);
}

async function begin() {
  const { bytes } = await read(0, 4096);
  encoding = { '255,254': 'utf-16le', '254,255': 'utf-16be' }[bytes.subarray(0, 2).join()] ?? 'utf-8';
  if (encoding === 'utf-8' && bytes.includes(0) && !LOG_NAME.test(path)) {
    for (const part of document.querySelectorAll('#window, #text, #edit, #submit')) part.setAttribute('hidden', '');
    return say('This file is not text, so it is not shown here.');
  }
  if (new TextDecoder(encoding).decode(bytes).startsWith('#!')) find('#submit', HTMLElement).hidden = false;
  await (LOG_NAME.test(path) ? show(size - WINDOW_BYTES, size, 'end') : STEPS.start());
}

on('click', '[data-shows]', (button) => {
  follow.checked &&= button.dataset.shows === 'end';
  inTurn(STEPS[button.dataset.shows ?? '']);
});
on('change', '#follow', () => follow.checked && inTurn(STEPS.end).then(keepUp));
document.addEventListener('visibilitychange', keepUp);
inTurn(begin).then(keepUp);
