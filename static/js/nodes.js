// The dialogs of the list of nodes and of the node groups.

import { find, on } from './dom.js';
import { clearRefusal } from './forms.js';

const NAMES_SHOWN = 8;
const DESTRUCTIVE = ['force_offline', 'reject', 'remove'];

function tickedNames() {
  const boxes = [...document.querySelectorAll('[data-row]:checked')];
  return boxes.map((box) => box.getAttribute('data-row') ?? '');
}

/** Shows the fields that the action needs, and says on the button what it will do. */
function showAction() {
  const form = find('#actions', HTMLFormElement);
  const which = find('[name=which]:checked', HTMLInputElement, form).value;
  const action = find('[name=action]', HTMLSelectElement, form);
  for (const part of form.querySelectorAll('[data-for]')) {
    part.toggleAttribute('hidden', !part.getAttribute('data-for')?.split(' ').some((it) => it === which || it === action.value));
  }
  const count = tickedNames().length;
  const object = { ticked: count === 1 ? '1 node' : `${count} nodes`, matching: find('#matching', HTMLElement).textContent }[which] ?? 'these nodes';
  const [, verb, rest = ''] = action.selectedOptions[0].text.match(/^(.*?)( online| offline| to groups| out of groups)?$/) ?? [];
  const button = find('#act-now', HTMLButtonElement);
  button.textContent = `${verb} ${object}${rest}`;
  button.className = DESTRUCTIVE.includes(action.value) ? 'danger' : 'go';
}

on('click', '[data-opens=act]', () => {
  const form = find('#actions', HTMLFormElement);
  const names = tickedNames();
  const more = names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : '';
  find('#ticked', HTMLElement).textContent = names.slice(0, NAMES_SHOWN).join(', ') + more || 'none';
  find('[value=ticked]', HTMLInputElement, form).disabled = !names.length;
  const which = find(names.length ? '[value=ticked]' : '[value=list]', HTMLInputElement, form);
  which.checked = true;
  which.focus();
  form.setAttribute('action', `/nodes/actions${location.search}`);
  find('[data-result]', HTMLElement, form).replaceChildren();
  clearRefusal();
  showAction();
});

on('change', '#actions', showAction);
document.addEventListener('refreshed', () => document.querySelector('#act[open]') && showAction());

on('click', '[data-group]', ({ dataset }) => {
  const form = find('#group form', HTMLFormElement);
  const name = find('[name=name]', HTMLInputElement, form);
  name.value = dataset.group ?? '';
  name.readOnly = Boolean(dataset.group);
  find('[name=description]', HTMLInputElement, form).value = dataset.description ?? '';
  find('[name=hourly_rate]', HTMLInputElement, form).value = dataset.rate ?? '';
  const cluster = form.querySelector('select');
  if (cluster && dataset.cluster) cluster.value = dataset.cluster;
  for (const option of cluster?.options ?? []) option.disabled = name.readOnly && !option.selected;
  clearRefusal();
  find('h2', HTMLElement, form).textContent = name.readOnly ? `The node group ${name.value}` : 'New node group';
  if (name.readOnly) find('[name=description]', HTMLInputElement, form).focus();
});
