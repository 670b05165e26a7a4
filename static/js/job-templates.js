// Importing a job template, and showing what in its file has no effect.

import { find, notify } from './dom.js';
import { refresh } from './live.js';
import { onImport } from './xml-import.js';

onImport(async (response) => {
  /** @type {{name: string, warnings: string[]}} */
  const { name, warnings } = await response.json();
  const notes = warnings.map((textContent) => Object.assign(document.createElement('p'), { className: 'note wait', textContent }));
  find('#import-warnings', HTMLElement).replaceChildren(...notes);
  find('#import-warnings', HTMLElement).hidden = notes.length === 0;
  notify(`Saved the template ${name}.`);
  await refresh();
});
