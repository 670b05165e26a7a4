// Sends a list of nodes to the head: first for its verdict on each row, and then to import it.

import { find, on } from './dom.js';
import { clearRefusal, fieldsOf, problemOf, refuse } from './forms.js';
import { refresh } from './live.js';

const form = find('#import', HTMLFormElement);
const preview = find('#preview', HTMLElement);

/** @param {boolean} apply */
async function send(apply) {
  if (form.hasAttribute('aria-busy')) return;
  clearRefusal();
  const file = find('#file', HTMLInputElement).files?.[0];
  if (!file) return refuse(form, { field: 'file', detail: 'Choose a file.' });
  const options = fieldsOf(form);
  options.delete('file');
  options.set('apply', String(apply));
  form.setAttribute('aria-busy', 'true');
  const response = await fetch(`?${options}`, { method: 'POST', body: file, headers: { Accept: 'application/json' } }).catch(() => undefined);
  form.removeAttribute('aria-busy');
  preview.innerHTML = response?.ok ? await response.text() : '';
  if (response?.ok) return refresh();
  refuse(form, response ? await problemOf(response) : { detail: 'The file could not be sent. If it has changed, choose it again.' });
}

on('submit', '#import', (_, event) => {
  event.preventDefault();
  send(false);
});
on('click', '#apply', () => send(true));
// A preview holds only for the choices that it was made with.
on('input', '#import', () => preview.replaceChildren());
