// Offers the modules, environments and images that were found. That takes a login, so the form does not wait for it.

import { find, on } from './dom.js';

const BROWSE = '?';

/**
 * @param {string} kind
 * @param {string} prompt
 * @param {HTMLOptionElement[]} options
 */
function offer(kind, prompt, options) {
  const field = document.querySelector(`[data-software=${kind}]`);
  if (!(field instanceof HTMLElement) || !options.length) return;
  const list = find('select', HTMLSelectElement, field);
  list.replaceChildren(new Option(prompt, ''), ...options);
  list.hidden = field.hidden = false;
  field.closest('[data-software-card]')?.removeAttribute('hidden');
}

/** @param {string} path */
const short = (path) => path.split('/').slice(-2).join('/');

async function load() {
  const cluster = find('[name=cluster]', HTMLInputElement).value;
  const response = await fetch(`/api/v1/clusters/${cluster}/software`).catch(() => undefined);
  if (!response?.ok) return;
  /** @type {{modules: string[], environments: {path: string, is_conda: boolean}[], images: string[], runs_images: boolean}} */
  const { modules, environments, images, runs_images } = await response.json();
  const named = environments.map(({ path, is_conda }) => new Option(`${short(path)} (${is_conda ? 'conda' : 'venv'})`, path));
  const browse = () => new Option('Browse…', BROWSE);
  offer('modules', 'Add…', modules.map((name) => new Option(name)));
  offer('environment', 'Choose…', named.length ? [...named, browse()] : []);
  offer('image', 'Choose…', runs_images ? [...images.map((path) => new Option(short(path), path)), browse()] : []);
}

on('change', '[data-software] select', async (list) => {
  if (!(list instanceof HTMLSelectElement) || !list.value) return;
  const [input, chosen] = [find('input', HTMLInputElement, list.parentElement ?? document), list.value];
  const kind = list.closest('[data-software]')?.getAttribute('data-software');
  const fill = (/** @type {string} */ value) => {
    input.value = value;
    input.dispatchEvent(new Event('input', { bubbles: true }));
  };
  list.value = '';
  if (kind === 'modules') {
    // Another version takes the place of the one that is there.
    const others = input.value.split(/[\s,]+/).filter((name) => name && name.split('/')[0] !== chosen.split('/')[0]);
    return fill([...others, chosen].join(' '));
  }
  if (chosen !== BROWSE) return fill(chosen);
  const { pick } = await import('./files/picker.js');
  pick({ heading: `Choose an ${kind}`, answer: 'Choose', start: '', name: kind === 'image' ? '' : undefined }, fill);
});

if (document.querySelector('[data-software]')) load();
