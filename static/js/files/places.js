// Fills #places after the page has loaded, so that a slow file system delays nothing else.

import { find, holdFocus } from '../dom.js';
import { AUTOMATIC } from '../live.js';
import { address, pathOf } from './api.js';

let loads = 0;

export async function showPlaces() {
  const mine = (loads += 1);
  const folder = document.getElementById('folder');
  const url = address('/files/places', folder ? { path: pathOf(folder) || '~' } : {});
  const response = await fetch(url, { headers: AUTOMATIC }).catch(() => undefined);
  const html = response?.ok && !response.redirected ? await response.text().catch(() => '') : '';
  if (mine !== loads) return;
  const places = find('#places', HTMLElement);
  const restoreFocus = holdFocus();
  places.innerHTML = html || '<p class="soft">The portal did not answer.</p>';
  restoreFocus();
  // A warning should not wait below the fold.
  if (places.querySelector('.tag.bad')) document.getElementById('dashboard')?.before(places.closest('.card') ?? places);
}

showPlaces();
