// The job page: choosing a run, and its output.

import { find, on } from './dom.js';
import { go } from './live.js';
import { OutputView } from './output.js';

const pane = find('#output', HTMLElement);
const view = new OutputView(pane);
view.update();
document.addEventListener('refreshed', () => view.update());

// The task that is shown may lie beyond the graph's edge.
const box = document.querySelector('.graph [aria-current]');
const graph = box?.closest('.graph');
if (box && graph) {
  const [it, all] = [box, graph].map((part) => part.getBoundingClientRect());
  graph.scrollBy(it.x + it.width / 2 - all.x - all.width / 2, it.y + it.height / 2 - all.y - all.height / 2);
}

/**
 * @param {'subtask' | 'value'} by
 * @param {string} [which]
 */
function urlOfRun(by, which = '') {
  const url = new URL(location.href);
  for (const name of ['subtask', 'value']) url.searchParams.delete(name);
  url.searchParams.set('task', pane.dataset.task ?? '');
  url.searchParams.set(by, which);
  return url;
}

on('click', '#sweep-map [data-first]', (tile) => go(urlOfRun('subtask', tile.dataset.first)));

on('submit', '#value-picker', (form, event) => {
  event.preventDefault();
  go(urlOfRun('value', find('input', HTMLInputElement, form).value));
});

// The page moves on to later runs by itself, until the viewer turns to one.
function stayOnRun() {
  const url = urlOfRun('subtask', pane.dataset.subtask);
  if (pane.matches('.fixed') && url.href !== location.href) go(url, 'replaceState');
}
for (const type of ['pointerdown', 'wheel', 'keydown']) pane.addEventListener(type, stayOnRun, { passive: true });
