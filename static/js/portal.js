// What every page does. The attributes are described in docs/pages.md.

import { find, localizeTimes, notify, on } from './dom.js';
import './forms.js';
import { go } from './live.js';

localizeTimes(document);

on('click', 'a[data-stay]', async (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const shown = document.getElementById(link.dataset.stay ?? '') ?? link.closest('.card');
  await go(link.getAttribute('href') ?? '');
  const top = shown?.getBoundingClientRect().top ?? 0;
  if (top < 0 || top > innerHeight - 100) shown?.scrollIntoView();
});

// Going back loads the earlier view whole, with its filter's fields. A jump within the page needs nothing.
let view = location.search;
document.addEventListener('refreshed', () => (view = location.search));
addEventListener('popstate', () => view !== location.search && location.reload());

on('click', '[data-opens]', (button) => find(`#${button.dataset.opens}`, HTMLDialogElement).showModal());
on('click', '[data-closes]', (button) => button.closest('dialog')?.close());

on('click', '[data-copies]', async (button) => {
  const source = find(`#${button.dataset.copies}`, HTMLElement);
  getSelection()?.selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.textContent ?? '');
    button.textContent = 'Copied';
  } catch {
    // Over plain HTTP, browsers keep the clipboard from pages.
    notify('The text is selected. Copy it with Ctrl+C.');
  }
});

on('keydown', 'body', (_, event) => {
  const search = document.querySelector('input[type=search]') ?? document.querySelector('.find input');
  const isTyping = event.target instanceof HTMLElement && (event.target.isContentEditable || event.target.matches('input, textarea, select'));
  if (event.key !== '/' || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
