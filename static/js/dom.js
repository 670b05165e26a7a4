// Small helpers for every page's script.

/**
 * An element that the page is known to have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Handles an event on all that matches, now or after a live update.
 * @template {keyof DocumentEventMap} K
 * @param {K} type
 * @param {string} selector
 * @param {(element: HTMLElement, event: DocumentEventMap[K]) => unknown} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element && event.target.closest(selector);
    if (element instanceof HTMLElement) handle(element, event);
  });
}

/**
 * For before a change that may take away what has the focus. The function that it gives is for afterwards, and puts a lost
 * focus on the nearest row or part that is left. Not on another button, which a key meant for the first would press.
 */
export function holdFocus() {
  const focused = document.activeElement;
  /** @type {(Element | null)[]} */
  const near = [];
  for (let part = focused?.parentElement; part; part = part.parentElement) {
    if (part.id) near.push(part, ...(part.matches('tr') ? [part.nextElementSibling, part.previousElementSibling] : []));
  }
  const isUsable = (/** @type {Element | null} */ it) => it?.checkVisibility() && !it.matches(':disabled');
  return () => {
    if (focused === document.body || (document.activeElement !== document.body && isUsable(document.activeElement))) return;
    const heir = [focused, ...near].find(isUsable);
    if (heir instanceof HTMLElement) giveFocus(heir);
  };
}

/**
 * Also to what is no control. Tab then goes on from there.
 * @param {HTMLElement} element
 */
export function giveFocus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/**
 * Says in a corner how something went. Bad news stays until a click, Escape or other news.
 * @param {string} text
 * @param {'ok' | 'bad'} [tone]
 */
export function notify(text, tone = 'ok') {
  document.getElementById('notice')?.remove();
  const note = Object.assign(document.createElement('p'), { id: 'notice', className: `note ${tone}`, textContent: text });
  note.addEventListener('click', () => note.remove());
  find('#notices', HTMLElement).append(note);
  if (tone === 'ok') setTimeout(() => note.remove(), 6000);
}

/**
 * Asks before something is destroyed.
 * @param {string} question names the object
 * @param {string} detail what will happen
 * @param {string} answer the label of the button that goes ahead
 * @returns {Promise<boolean>}
 */
export function confirmed(question, detail, answer) {
  const dialog = find('#confirm', HTMLDialogElement);
  find('#confirm-question', HTMLElement).textContent = question;
  find('#confirm-detail', HTMLElement).textContent = detail;
  find('#confirm-yes', HTMLElement).textContent = answer;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener('close', () => resolve(dialog.returnValue === 'yes'), { once: true }));
}

/**
 * `a, b, and 3 more`.
 * @param {string[]} names
 * @param {number} most how many are named
 */
export function inWords(names, most) {
  return new Intl.ListFormat('en').format(names.length > most ? [...names.slice(0, most), `${names.length - most} more`] : names);
}

/**
 * Rewrites times in the viewer's zone and language, without the parts that they share with today.
 * @param {ParentNode} root
 */
export function localizeTimes(root) {
  const now = new Date();
  for (const element of root.querySelectorAll('time')) {
    const time = new Date(element.dateTime);
    const thisYear = time.getFullYear() === now.getFullYear();
    const formats = element.hasAttribute('data-seconds') ? EXACT : [CLOCK, DAY, time > now ? COMING : DATE];
    const format = formats[time.toDateString() === now.toDateString() ? 0 : thisYear ? 1 : 2];
    element.textContent = format.format(time);
    element.title = FULL.format(time);
  }
  for (const input of root.querySelectorAll('input[data-at]')) {
    const time = new Date(input.getAttribute('data-at') ?? '');
    const local = new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString();
    input.setAttribute('value', local.slice(0, input.hasAttribute('step') ? 19 : 16));
  }
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: 'short' });
const DAY = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit' });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium' });
const EXACT = [
  new Intl.DateTimeFormat(undefined, { timeStyle: 'medium' }),
  new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit', second: '2-digit' }),
  new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' }),
];
const COMING = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: 'full', timeStyle: 'long' });
