// Shows the head's verdict on each row of a list of people, and then adds them one at a time.

import { find, on } from './dom.js';
import { problemOf, send, sendFile } from './forms.js';

const form = find('#import', HTMLFormElement);
const preview = find('#preview', HTMLElement);
const NO_ANSWER = { detail: 'The portal did not answer.' };
/** One-time passwords are shown nowhere else. */
let hasUnsavedPasswords = false;

/**
 * A spreadsheet would run a cell that begins like a formula.
 * @param {string} text
 */
function cell(text) {
  return `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}

/**
 * @param {HTMLElement} row
 * @returns {Promise<string[] | undefined>} what to hand to the person, if they were added
 */
async function add(row) {
  const request = row.dataset.person ?? '';
  const response = await send('/api/v1/users', request);
  const added = response?.ok ? await response.json() : undefined;
  const remark = added ? added.warnings.join(' ') : (response ? await problemOf(response) : NO_ANSWER).detail;
  const tag = Object.assign(document.createElement('span'), { className: `tag ${added ? 'ok' : 'bad'}`, textContent: added ? 'Added' : 'Failed' });
  find('[data-verdict]', HTMLElement, row).replaceChildren(tag, ` ${remark}`);
  return added && [added.name, added.display_name, JSON.parse(request).mail, added.password];
}

on('submit', '#import', async (_, event) => {
  event.preventDefault();
  if (form.hasAttribute('aria-busy')) return;
  preview.replaceChildren();
  preview.innerHTML = await sendFile(form);
});

// A preview holds only for the choices that it was made with.
on('input', '#import', () => preview.replaceChildren());

on('click', '#add-all', async (button) => {
  const rows = [...preview.querySelectorAll('[data-person]')].filter((row) => row instanceof HTMLElement);
  const [progress, summary] = [find('#progress', HTMLProgressElement), find('#summary', HTMLElement)];
  const lines = [['login', 'name', 'mail', 'one-time password']];
  button.remove();
  progress.hidden = false;
  hasUnsavedPasswords = find('fieldset', HTMLFieldSetElement, form).disabled = true;
  for (const row of rows) {
    const line = await add(row);
    if (line) lines.push(line);
    progress.value += 1;
    summary.textContent = `Added ${lines.length - 1} of ${rows.length}`;
  }
  const link = find('#passwords', HTMLAnchorElement);
  const text = lines.map((line) => `${line.map(cell).join(',')}\r\n`).join('');
  link.href = URL.createObjectURL(new Blob(['\ufeff', text], { type: 'text/csv' }));
  hasUnsavedPasswords = lines.length > 1;
  link.hidden = !hasUnsavedPasswords;
  progress.hidden = true;
  find('fieldset', HTMLFieldSetElement, form).disabled = hasUnsavedPasswords;
});

on('click', '#passwords', () => {
  hasUnsavedPasswords = find('fieldset', HTMLFieldSetElement, form).disabled = false;
});

addEventListener('beforeunload', (event) => hasUnsavedPasswords && event.preventDefault());
