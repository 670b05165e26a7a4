// The job form's graph. Choosing one task and then another makes the second wait for the first, or wait no longer.

import { find, on } from './dom.js';

const form = find('#job-form', HTMLFormElement);
const holder = find('#graph', HTMLElement);
/** @type {string | undefined} */
let first;

/**
 * @param {string} index
 * @param {string} name
 */
function field(index, name) {
  return find(`[name="tasks[${index}].${name}"]`, HTMLInputElement, form);
}

/** @param {HTMLInputElement} list */
function itemsOf(list) {
  return list.value.split(',').map((item) => item.trim()).filter(Boolean);
}

/**
 * @param {string} from
 * @param {string} to
 */
function toggle(from, to) {
  const name = field(from, 'name');
  name.value = name.dataset.known = name.value.trim() || `task${Number(from) + 1}`;
  // An arrow that stands for a whole group goes with the group.
  const [groups, group] = [field(to, 'depends_on_groups'), field(from, 'group').value.trim()];
  const [list, item] = itemsOf(groups).includes(group) ? [groups, group] : [field(to, 'depends_on'), name.value];
  const items = itemsOf(list);
  list.value = (items.includes(item) ? items.filter((other) => other !== item) : [...items, item]).join(', ');
  form.dispatchEvent(new Event('input'));
}

/**
 * Makes the tasks that wait for one follow its name. With none, they wait for it no longer.
 * @param {HTMLInputElement} name
 * @param {string} [next]
 */
function follow(name, next) {
  const former = name.dataset.known ?? name.value.trim();
  const fields = [...form.querySelectorAll('input')];
  const others = fields.filter((it) => it !== name && it.name.endsWith('].name')).map((it) => it.value.trim());
  // On its way, a name may be empty or another's.
  if (next !== undefined && (!next || others.includes(next))) return;
  name.dataset.known = next;
  if (others.includes(former)) return;
  for (const list of fields.filter((it) => it.name.endsWith('].depends_on') && itemsOf(it).includes(former))) {
    list.value = itemsOf(list).map((item) => (item === former ? next : item)).filter(Boolean).join(', ');
  }
}

/** @param {Element} task */
export function forgetTask(task) {
  follow(find('[name$="].name"]', HTMLInputElement, task));
}

on('focusin', '[name$="].name"]', (name) => name instanceof HTMLInputElement && (name.dataset.known = name.value.trim() || name.dataset.known || ''));
on('input', '[name$="].name"]', (name) => name instanceof HTMLInputElement && follow(name, name.value.trim()));

function showChoice() {
  for (const step of holder.querySelectorAll('[data-step]')) step.ariaPressed = String(step.getAttribute('data-step') === first);
}

/** @param {Event} event */
function choose(event) {
  const index = event.target instanceof Element && event.target.closest('[data-step]')?.getAttribute('data-step');
  if (!index) return;
  event.preventDefault();
  if (first !== undefined && first !== index) toggle(first, index);
  first = first === undefined ? index : undefined;
  showChoice();
}

holder.addEventListener('click', choose);
holder.addEventListener('keydown', (event) => ['Enter', ' '].includes(event.key) && choose(event));

/** @param {Element | null} graph as the head has drawn it */
export function showGraph(graph) {
  const focused = holder.querySelector(':focus')?.getAttribute('data-step');
  holder.replaceChildren(graph ?? '');
  find('#order', HTMLElement).hidden = !graph;
  if (!holder.querySelector(`[data-step="${first}"]`)) first = undefined;
  showChoice();
  const again = holder.querySelector(`[data-step="${focused}"]`);
  if (again instanceof SVGElement) again.focus();
}
