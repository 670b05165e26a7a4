// An app's form. After each change the head says how every field stands, and what script a batch form builds.

import { find, on } from './dom.js';
import { clearRefusal, fieldsOf, problemOf, renewIdempotencyKey, send } from './forms.js';

/** @typedef {{name: string, value: string, label: string, hint: string, is_shown: boolean, is_offered: boolean[], chosen: number | null}} FieldState */

const TYPING_DELAY_MS = 150;

const form = find('#app-form', HTMLFormElement);
const script = form.querySelector('textarea#field-script');
const isEdited = form.querySelector('input[name=is_edited]');
/** @type {number | undefined} */
let waiting;
let changes = 0;
/** A choice that has changed, until the head has said what that sets. */
let changed = '';

/** @param {FieldState} state */
function show({ name, value, label, hint, is_shown, is_offered, chosen }) {
  for (const part of form.querySelectorAll(`[data-about="${CSS.escape(name)}"]`)) part.toggleAttribute('hidden', !is_shown);
  const control = document.getElementById(`field-${name}`);
  control?.closest('.field')?.querySelector('[data-label]')?.replaceChildren(label);
  const help = document.getElementById(`hint-${name}`);
  if (help && help.innerHTML !== hint) help.innerHTML = hint;
  if (control instanceof HTMLSelectElement && is_offered.length === control.length) {
    is_offered.forEach((offered, index) => (control.options[index].hidden = control.options[index].disabled = !offered));
    if (chosen !== null) control.selectedIndex = chosen;
  } else if (!is_shown && !value) {
    // What was typed in a field is still there when it comes back.
  } else if (control instanceof HTMLInputElement && control.type === 'checkbox') {
    control.checked = value === 'true';
  } else if (control && 'value' in control && control.value !== value) {
    control.value = value;
  }
}

async function follow() {
  const [mine, body] = [changes, fieldsOf(form)];
  body.set('changed', changed);
  body.delete('script');
  const response = await send(form.dataset.preview ?? '', body);
  const failure = response ? !response.ok && (await problemOf(response)).detail : 'The portal did not answer.';
  /** @type {{fields: FieldState[], script: string | null, field: string | null, refusal: string | null}} */
  const answer = failure ? { fields: [], script: null, field: null, refusal: failure } : await response?.json();
  if (mine !== changes) return;
  changed = '';
  answer.fields.forEach(show);
  if (script instanceof HTMLTextAreaElement && answer.script !== null && isEdited?.getAttribute('value') === 'false') script.value = answer.script;
  const label = answer.fields.find(({ name }) => name === answer.field)?.label;
  find('#unfinished', HTMLElement).textContent = [label, answer.refusal].filter(Boolean).join(': ');
}

/** @param {number} delay */
function change(delay) {
  renewIdempotencyKey();
  changes += 1;
  clearTimeout(waiting);
  waiting = setTimeout(follow, delay);
}

/** @param {boolean} edited */
function markEdited(edited) {
  isEdited?.setAttribute('value', String(edited));
  find('#edited', HTMLElement).hidden = !edited;
}

form.addEventListener('input', ({ target }) => {
  if (target === script) markEdited(true);
  if (target instanceof Element && target.hasAttribute('aria-invalid')) clearRefusal();
  const isChoice = target instanceof HTMLSelectElement || (target instanceof HTMLInputElement && target.type === 'checkbox');
  if (isChoice && target.name) changed = target.name;
  change(isChoice ? 0 : TYPING_DELAY_MS);
});

on('click', '#rebuild', () => {
  markEdited(false);
  change(0);
  find('#field-script', HTMLElement).focus();
});

addEventListener('pageshow', () => change(0));
