// "Import XML…": sends one of HPC Pack's files to the address in the file input's data-sends-to.

import { find, notify, on } from './dom.js';
import { problemOf, send } from './forms.js';

/** @param {(response: Response) => Promise<void>} show is given the answer, unless that is a refusal */
export function onImport(show) {
  const input = find('#xml-file', HTMLInputElement);
  on('click', '#import-xml', () => input.click());
  input.addEventListener('change', async () => {
    const body = input.files?.[0];
    if (!body) return;
    const response = await send(input.dataset.sendsTo ?? '', body);
    // So that the same file can be chosen again once it is mended.
    input.value = '';
    if (response?.ok) return show(response);
    const { detail } = response ? await problemOf(response) : { detail: 'The file could not be sent.' };
    notify(`${body.name}: ${detail}`, 'bad');
  });
}
