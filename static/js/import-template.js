// Forms are sent as text, so the chosen file's goes into a field.

import { find } from './dom.js';

/** More than a template holds, so that the head refuses what is too large. */
const MAX_BYTES = 1024 * 1024;
const chooser = find('#field-file', HTMLInputElement);

chooser.addEventListener('change', async () => {
  const form = find('#import form', HTMLFormElement);
  form.setAttribute('aria-busy', 'true');
  find('[name=text]', HTMLInputElement).value = (await chooser.files?.[0]?.slice(0, MAX_BYTES).text().catch(() => '')) ?? '';
  form.removeAttribute('aria-busy');
});
