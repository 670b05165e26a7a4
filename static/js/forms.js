// Forms are sent without leaving the page, so a refused one keeps all that was typed.
// The head answers with a redirect, a sentence, HTML for the form's [data-result], or a problem.

import { confirmed, find, giveFocus, inWords, localizeTimes, notify, on } from './dom.js';
import { go, markBusy, refresh } from './live.js';

const FILTER_DELAY_MS = 200;
const NAMES_IN_QUESTION = 8;
export const NO_ANSWER = { detail: 'The portal did not answer. Check your connection, and try again.' };

/**
 * Shows a refusal beside its field, or else in the form, or else in a corner.
 * @param {HTMLFormElement} form
 * @param {{detail: string, field?: string}} problem
 */
export function refuse(form, { detail, field = '' }) {
  const message = Object.assign(document.createElement('p'), { id: 'refusal', className: 'refusal', textContent: detail });
  message.role = 'alert';
  const control = form.querySelector(`.field [name="${CSS.escape(field)}"]`);
  const result = form.querySelector('[data-result]');
  if (control instanceof HTMLElement) {
    control.closest('details')?.setAttribute('open', '');
    control.closest('.field')?.append(message);
    control.setAttribute('aria-invalid', 'true');
    control.setAttribute('aria-errormessage', message.id);
    control.focus();
  } else if (result) {
    result.replaceChildren(message);
  } else {
    return notify(detail, 'bad');
  }
  message.scrollIntoView({ block: 'nearest' });
}

export function clearRefusal() {
  document.getElementById('refusal')?.remove();
  for (const control of document.querySelectorAll('[aria-invalid]')) {
    control.removeAttribute('aria-invalid');
    control.removeAttribute('aria-errormessage');
  }
}

/**
 * The problem in a reply that is not a success. A proxy in between may answer in its own way.
 * @param {Response} response
 * @returns {Promise<{detail: string, field?: string}>}
 */
export async function problemOf(response) {
  if (response.headers.get('content-type') === 'application/problem+json') return response.json();
  return { detail: `The portal answered with status ${response.status}. Try again soon.` };
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [submitter]
 */
export function fieldsOf(form, submitter) {
  const fields = new URLSearchParams([...new FormData(form, submitter)].map(([name, value]) => [name, String(value)]));
  for (const input of form.querySelectorAll('input')) {
    if (input.type !== 'datetime-local' || !input.name || !input.value) continue;
    // A time that was left alone keeps its seconds.
    const kept = input.value === input.defaultValue && input.dataset.at;
    fields.set(input.name, kept || new Date(input.value).toJSON() || input.value);
  }
  return fields;
}

/**
 * Posts, and asks for a refusal as a problem instead of a page. Gives nothing if no answer comes.
 * @param {string} url
 * @param {BodyInit} body
 */
export function send(url, body) {
  return fetch(url, { method: 'POST', body, headers: { Accept: 'application/json' } }).catch(() => undefined);
}

/**
 * Sends a form's #file to the page's own address, with the other fields as the query.
 * @param {HTMLFormElement} form
 * @param {Record<string, string>} [more] for the query
 * @returns {Promise<string>} the answer, or nothing after a refusal, which the form then shows
 */
export async function sendFile(form, more = {}) {
  clearRefusal();
  const file = find('#file', HTMLInputElement, form).files?.[0];
  if (!file) {
    refuse(form, { field: 'file', detail: 'Choose a file.' });
    return '';
  }
  const options = new URLSearchParams([...fieldsOf(form), ...Object.entries(more)]);
  options.delete('file');
  form.setAttribute('aria-busy', 'true');
  const response = await send(`?${options}`, file);
  form.removeAttribute('aria-busy');
  if (response?.ok) return response.text();
  refuse(form, response ? await problemOf(response) : { detail: 'The file could not be sent. If it has changed, choose it again.' });
  return '';
}

/** For after each change. The same form, sent again after a lost answer, then makes no second job, and a changed one does. */
export function renewIdempotencyKey() {
  find('[name=idempotency_key]', HTMLInputElement).value = crypto.getRandomValues(new Uint32Array(4)).join('-');
}

/** @param {HTMLFormElement | null} form */
function rowBoxes(form) {
  return [...(form?.elements ?? [])].filter((box) => box instanceof HTMLInputElement).filter((box) => box.dataset.row);
}

/**
 * @param {HTMLFormElement} form
 * @param {DOMStringMap} asked
 */
function mayGoAhead(form, { confirm, confirmDetail = '', confirmAnswer = 'Go ahead' }) {
  if (!confirm) return true;
  const names = rowBoxes(form).filter((box) => box.checked).map((box) => box.dataset.row ?? '');
  const question = names.length ? confirm.replace('{rows}', () => inWords(names, NAMES_IN_QUESTION)) : confirm;
  return confirmed(question, confirmDetail, confirmAnswer);
}

/**
 * @param {HTMLFormElement} form
 * @param {Response} response
 */
async function showAnswer(form, response) {
  if (response.redirected) return location.assign(response.url);
  form.removeAttribute('aria-busy');
  // Leaving for the sign-in would lose what was typed.
  if (response.status === 401) return refuse(form, { detail: 'Your sign-in has ended. Sign in again in another tab, then try this again.' });
  if (!response.ok) {
    refuse(form, await problemOf(response));
  } else {
    const text = await response.text();
    const result = form.querySelector('[data-result]');
    if (form.hasAttribute('data-resets')) form.reset();
    if (result instanceof HTMLElement && response.headers.get('content-type')?.startsWith('text/html')) {
      result.innerHTML = text;
      localizeTimes(result);
      result.scrollIntoView({ block: 'nearest' });
      giveFocus(result);
    } else {
      form.closest('dialog')?.close();
      notify(text);
    }
  }
  await refresh();
}

on('submit', 'form[method=post]:not([data-plain])', async (form, event) => {
  event.preventDefault();
  if (!(form instanceof HTMLFormElement) || form.hasAttribute('aria-busy')) return;
  // Read before asking, since a live update may change the form while the question is open.
  const { submitter } = event;
  const action = submitter?.getAttribute('formaction') ?? form.getAttribute('action') ?? '';
  const body = fieldsOf(form, submitter);
  if (!(await mayGoAhead(form, submitter?.dataset ?? {}))) return;
  clearRefusal();
  markBusy(form);
  const response = await send(action, body);
  if (response) return showAnswer(form, response);
  form.removeAttribute('aria-busy');
  refuse(form, NO_ANSWER);
});

addEventListener('pageshow', () => document.querySelector('form[aria-busy]')?.removeAttribute('aria-busy'));

/** @type {number | undefined} */
let filtering;

/** @param {HTMLElement} form */
function filter(form) {
  clearTimeout(filtering);
  // A year that is still being typed is too small to be meant.
  if (!(form instanceof HTMLFormElement) || [...form.querySelectorAll('input')].some((it) => it.validity.rangeUnderflow)) return;
  const url = new URL(location.href);
  url.searchParams.delete('cursor');
  for (const control of form.querySelectorAll('[name]')) url.searchParams.delete(control.getAttribute('name') ?? '');
  for (const [name, value] of fieldsOf(form)) if (value) url.searchParams.append(name, value);
  go(url, 'replaceState');
}

on('input', 'form[data-filter]', (form) => {
  clearTimeout(filtering);
  filtering = setTimeout(filter, FILTER_DELAY_MS, form);
});

on('submit', 'form[data-filter]', (form, event) => {
  event.preventDefault();
  filter(form);
});

function showSelection() {
  for (const control of document.querySelectorAll('[data-needs-rows], [data-all-rows]')) {
    if (control instanceof HTMLButtonElement) {
      control.disabled = !rowBoxes(control.form).some((box) => box.checked);
    } else if (control instanceof HTMLInputElement) {
      const boxes = rowBoxes(control.form);
      control.checked = boxes.length > 0 && boxes.every((box) => box.checked);
      control.indeterminate = !control.checked && boxes.some((box) => box.checked);
    }
  }
}

on('change', '[data-all-rows], [data-row]', (changed) => {
  if (changed instanceof HTMLInputElement && changed.hasAttribute('data-all-rows')) {
    for (const box of rowBoxes(changed.form)) box.checked = changed.checked;
  }
  showSelection();
});
document.addEventListener('refreshed', showSelection);
