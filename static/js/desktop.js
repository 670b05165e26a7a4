// A desktop, through noVNC. It takes the window's size, and comes back by itself after a break.

import { RFB } from '../vendor/novnc/novnc.js';
import { find, on } from './dom.js';

const RETRY_MS = 2000;
const CHECK_MS = 20_000;
const WARNING_MINUTES = 10;

const screen = find('#screen', HTMLElement);
const clipboard = find('#clipboard', HTMLDialogElement);
const text = find('#clipboard-text', HTMLTextAreaElement);
/** @type {{clipboardPasteFrom(text: string): void, focus(): void} | undefined} */
let viewer;

/**
 * @param {string} words
 * @param {'ok' | 'wait' | 'bad'} tone
 */
function say(words, tone) {
  Object.assign(find('#status', HTMLElement), { textContent: words, className: `tag ${tone}` });
}

function connect() {
  const url = new URL('socket', location.href).href.replace('http', 'ws');
  const rfb = new RFB(screen, url, { credentials: { password: screen.dataset.password } });
  // Scaling is for a server that keeps its size.
  Object.assign(rfb, { resizeSession: true, scaleViewport: true });
  Object.assign(find('canvas', HTMLElement, screen), { tabIndex: 0, role: 'application', ariaLabel: 'Desktop. Ctrl+Alt+Shift leaves it.' });
  let isRefused = false;
  rfb.addEventListener('connect', () => {
    say('Connected', 'ok');
    viewer = rfb;
    rfb.focus();
  });
  rfb.addEventListener('securityfailure', () => (isRefused = true));
  rfb.addEventListener('disconnect', () => {
    viewer = undefined;
    if (isRefused) return say('The desktop refused its password', 'bad');
    say('Connecting again…', 'wait');
    setTimeout(reconnect, RETRY_MS);
  });
  rfb.addEventListener('clipboard', (/** @type {CustomEvent<{text: string}>} */ event) => {
    text.value = event.detail.text;
    // Where the browser does not allow it, the text is still in the dialog.
    navigator.clipboard?.writeText(text.value).catch(() => undefined);
  });
}

async function reconnect() {
  const status = await showTimeLeft();
  if (status === 200) connect();
  // The page then says why, or leads to the sign-in.
  else if (status && status < 500) location.reload();
  else setTimeout(reconnect, RETRY_MS);
}

/** Gives the status of the portal's answer, if there is one. */
async function showTimeLeft() {
  const response = await fetch('launch').catch(() => undefined);
  if (!response?.ok) return response?.status;
  const { ends_at: end } = await response.json();
  const minutes = Math.max(1, Math.ceil((Date.parse(end) - Date.now()) / 60_000));
  const left = minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  const isNear = minutes <= WARNING_MINUTES;
  const textContent = !end ? '' : isNear ? `It ends in ${left}. Save your work.` : `${left} left`;
  Object.assign(find('#left', HTMLElement), { textContent, className: isNear ? 'tag wait' : 'soft' });
  return response.status;
}

on('click', '#open-clipboard', () => {
  clipboard.showModal();
  text.select();
});
on('input', '#clipboard-text', () => viewer?.clipboardPasteFrom(text.value));
on('click', '#fill', () => screen.requestFullscreen().then(() => viewer?.focus()));
clipboard.addEventListener('close', () => viewer?.focus());

// The desktop takes every key. The focus leaves only once these three are up again, or they would stay down there.
let isLeaving = false;
screen.addEventListener('keydown', ({ key, ctrlKey, altKey, shiftKey }) => {
  isLeaving = ctrlKey && altKey && shiftKey && ['Control', 'Alt', 'Shift', 'Meta'].includes(key);
}, true);
screen.addEventListener('keyup', ({ ctrlKey, altKey, shiftKey }) => {
  if (!isLeaving || ctrlKey || altKey || shiftKey) return;
  isLeaving = false;
  if (document.fullscreenElement) document.exitFullscreen();
  find('#open-clipboard', HTMLElement).focus();
}, true);

connect();
showTimeLeft();
setInterval(() => document.hidden || showTimeLeft(), CHECK_MS);
