// A time is typed in the viewer's zone, in a field with data-instant="NAME", and sent as RFC 3339 in the hidden field NAME.

import { find } from './dom.js';

for (const field of document.querySelectorAll('input[data-instant]')) {
  if (!(field instanceof HTMLInputElement) || !field.form) continue;
  const sent = find(`[name="${field.dataset.instant}"]`, HTMLInputElement, field.form);
  const given = new Date(sent.value);
  if (!Number.isNaN(given.getTime())) field.value = new Date(given.getTime() - given.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  // A year that is still being typed is no time yet.
  field.addEventListener('input', () => (sent.value = /^[2-8]\d{3}-/.test(field.value) ? new Date(field.value).toISOString() : ''));
  field.form.addEventListener('reset', () => (sent.value = ''));
}
