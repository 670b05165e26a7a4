// The job form: adding and removing tasks, and the preview of what would run.

import { find, localizeTimes, notify, on } from './dom.js';
import { fieldsOf, renewIdempotencyKey } from './forms.js';
import { forgetTask, showGraph } from './task-graph.js';
import { onImport } from './xml-import.js';

const PREVIEW_DELAY_MS = 200;

const form = find('#job-form', HTMLFormElement);
let tasks = find('#task-list', HTMLElement);
/** @type {number | undefined} */
let waiting;
let previews = 0;

async function preview() {
  const mine = (previews += 1);
  const response = await fetch('/jobs/preview', { method: 'POST', body: fieldsOf(form) }).catch(() => undefined);
  const html = response?.ok ? await response.text() : '';
  if (mine !== previews) return;
  find('#preview', HTMLElement).innerHTML = html;
  localizeTimes(find('#preview', HTMLElement));
  showGraph(document.querySelector('#preview .graph'));
  const fault = document.querySelector('#preview [data-about]');
  const field = form.elements.namedItem(fault?.getAttribute('data-about') ?? '');
  if (!(field instanceof HTMLInputElement) || !field.labels?.length) return;
  const number = tasks.children.length > 1 && field.closest('.task')?.querySelector('[data-number]')?.textContent;
  fault?.prepend(`${number ? `Task ${number}, ` : ''}${field.labels[0].textContent}: `);
}

function changed() {
  renewIdempotencyKey();
  clearTimeout(waiting);
  waiting = setTimeout(preview, PREVIEW_DELAY_MS);
}

/**
 * Fields are named by their task's position, as refusals name them.
 * @param {ParentNode} task
 * @param {number} index
 */
function renumber(task, index) {
  find('[data-number]', HTMLElement, task).textContent = String(index + 1);
  for (const element of task.querySelectorAll('*')) {
    for (const name of ['id', 'name', 'for', 'aria-describedby']) {
      const value = element.getAttribute(name);
      if (value) element.setAttribute(name, value.replace(/tasks\[\d+\]/, `tasks[${index}]`));
    }
  }
}

on('click', '#add-task', () => {
  const task = document.importNode(find('.task', HTMLElement, find('#blank-task', HTMLTemplateElement).content), true);
  renumber(task, tasks.children.length);
  tasks.append(task);
  find('[name$=".name"]', HTMLInputElement, task).focus();
  changed();
});

on('click', '[data-removes-task]', (button) => {
  const task = button.closest('.task');
  if (task) forgetTask(task);
  task?.remove();
  [...tasks.children].forEach(renumber);
  find('#add-task', HTMLElement).focus();
  changed();
});

onImport(async (response) => {
  const filled = new DOMParser().parseFromString(await response.text(), 'text/html');
  form.replaceChildren(...find('#job-form', HTMLFormElement, filled).children);
  tasks = find('#task-list', HTMLElement);
  localizeTimes(form);
  notify('The form has been filled from the file.');
  changed();
});

// Enter in a one-line field is too easily pressed to start a job with; Ctrl+Enter submits from anywhere.
on('keydown', '#job-form', (_, event) => {
  if (event.key !== 'Enter' || event.isComposing) return;
  if (event.target instanceof HTMLInputElement) event.preventDefault();
  if (event.ctrlKey || event.metaKey) form.requestSubmit();
});

form.addEventListener('input', changed);
addEventListener('pageshow', changed);
if (document.activeElement === document.body) find('textarea', HTMLElement, tasks).focus();
