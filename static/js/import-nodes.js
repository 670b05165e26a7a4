// Sends a list of nodes to the head: first for its verdict on each row, and then to import it.

import { find, on } from './dom.js';
import { sendFile } from './forms.js';
import { refresh } from './live.js';

const form = find('#import', HTMLFormElement);
const preview = find('#preview', HTMLElement);

/** @param {boolean} apply */
async function send(apply) {
  if (form.hasAttribute('aria-busy')) return;
  preview.innerHTML = await sendFile(form, { apply: String(apply) });
  if (preview.hasChildNodes()) await refresh();
}

on('submit', '#import', (_, event) => {
  event.preventDefault();
  send(false);
});
on('click', '#apply', () => send(true));
// A preview holds only for the choices that it was made with.
on('input', '#import', () => preview.replaceChildren());
