// What every page does. The attributes are described in docs/pages.md.

import { find, holdFocus, localizeTimes, notify, on } from './dom.js';
import './forms.js';
import { go } from './live.js';

localizeTimes(document);

// Not with `on`, which passes over the links of a drawing.
document.addEventListener('click', async (event) => {
  const link = event.target instanceof Element && event.target.closest('a[data-stay]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const shown = document.getElementById(link.getAttribute('data-stay') ?? '') ?? link.closest('.card');
  await go(link.getAttribute('href') ?? '');
  const top = shown?.getBoundingClientRect().top ?? 0;
  if (top < 0 || top > innerHeight - 100) shown?.scrollIntoView();
});

// Going back loads the earlier view whole, with its filter's fields. A jump within the page needs nothing.
let view = location.search;
document.addEventListener('refreshed', () => (view = location.search));
addEventListener('popstate', () => view !== location.search && location.reload());

// Closed first, it gives the focus back to its button, to which a dialog then returns.
on('click', '[popover] :is(a, button)', (entry) => /** @type {HTMLElement} */ (entry.closest('[popover]')).togglePopover(false));
on('focusin', 'body', (_, { target }) => {
  const open = document.querySelector(':popover-open');
  if (open instanceof HTMLElement && target instanceof Element && !target.closest('[popover], [popovertarget]')) open.hidePopover();
});

on('click', '[data-opens]', (button) => find(`#${button.dataset.opens}`, HTMLDialogElement).showModal());
on('click', '[data-closes]', (button) => button.closest('dialog')?.close());

// A dialog gives the focus back by itself, unless its button has gone meanwhile.
let restoreFocus = () => {};
on('focusin', 'main', () => document.querySelector('dialog[open]') || (restoreFocus = holdFocus()));
document.addEventListener('close', () => document.querySelector('dialog[open]') || restoreFocus(), true);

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

on('keydown', 'body', (_, { key }) => key === 'Escape' && document.getElementById('notice')?.remove());

on('keydown', '.menu nav', (menu, { key }) => {
  const fold = find('.fold', HTMLDetailsElement, menu);
  if (key !== 'Escape' || !fold.open) return;
  fold.open = false;
  find('summary', HTMLElement, fold).focus();
});

on('keydown', 'body', (_, event) => {
  const search = document.querySelector('input[type=search]') ?? document.querySelector('.find input');
  const isTyping = event.target instanceof HTMLElement && (event.target.isContentEditable || event.target.matches('input, textarea, select'));
  if (event.key !== '/' || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
