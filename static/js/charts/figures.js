// What charts and the heat map share: fetching figures, writing them, and the page's colours.

import { find } from '../dom.js';
import { AUTOMATIC } from '../live.js';

/** @typedef {'count' | 'percent' | 'bytes' | 'bytes_per_second' | 'per_hour' | 'seconds'} Unit */

const SHORT = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const SIZES = ['B', 'KB', 'MB', 'GB', 'TB', 'PB'];

/**
 * @param {number} value
 * @param {Unit} unit
 * @returns {string}
 */
export function written(value, unit) {
  switch (unit) {
    case 'count':
      return (value >= 1000 ? WHOLE : SHORT).format(Number(value.toFixed(3)));
    case 'percent':
      return `${written(Number(value.toFixed(1)), 'count')} %`;
    case 'per_hour':
      return `${written(value, 'count')}/h`;
    case 'bytes_per_second':
      return `${written(value, 'bytes')}/s`;
    case 'bytes': {
      const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), SIZES.length - 1);
      return `${written(value / 1024 ** power, 'count')} ${SIZES[power]}`;
    }
    case 'seconds': {
      const [length, name] = value >= 86400 ? [86400, 'd'] : value >= 3600 ? [3600, 'h'] : value >= 60 ? [60, 'min'] : [1, 's'];
      return `${written(value / length, 'count')} ${name}`;
    }
  }
}

/**
 * A canvas knows nothing of `light-dark()`, so the page works each colour out.
 * @param {string} css such as `var(--accent)`
 */
export function colour(css) {
  const probe = document.createElement('span');
  probe.style.color = css;
  document.body.append(probe);
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** An element that shows figures from the API, and fetches them again as the page refreshes. */
export class Fetching extends HTMLElement {
  /** @type {AbortController | undefined} */
  #request;
  /** @type {number | undefined} */
  #timer;
  #dueAt = 0;
  #hasFigures = false;

  connectedCallback() {
    document.addEventListener('refreshed', this.#renew);
    this.load();
  }

  disconnectedCallback() {
    document.removeEventListener('refreshed', this.#renew);
    this.#stop();
  }

  /**
   * Its `observedAttributes` say what it shows.
   * @param {string} _
   * @param {string | null} before
   * @param {string | null} now
   */
  attributeChangedCallback(_, before, now) {
    if (before !== null && before !== now) this.load();
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#request?.abort();
  }

  #renew = () => {
    const renew = () => (this.#request || document.hidden ? (this.#timer = undefined) : this.load(AUTOMATIC));
    this.#timer ??= setTimeout(renew, this.#dueAt - Date.now());
  };

  /**
   * @abstract
   * @returns {string}
   */
  address() {
    throw new Error('not implemented');
  }

  /**
   * @abstract
   * @param {any} figures
   * @returns {number} for how many milliseconds they stay current
   */
  show(figures) {
    throw new Error(`cannot show ${figures}`);
  }

  /** @param {Record<string, string>} [headers] */
  async load(headers = {}) {
    this.#stop();
    const mine = (this.#request = new AbortController());
    const [trouble, began] = [find('[data-trouble]', HTMLElement, this), Date.now()];
    try {
      const response = await fetch(this.address(), { headers, signal: mine.signal });
      const answer = await response.json();
      trouble.textContent = response.ok ? '' : answer.detail;
      // The longer it takes, the more seldom it is done.
      if (response.ok) this.#dueAt = Date.now() + Math.max(this.show(answer), 20 * (Date.now() - began));
      this.#hasFigures ||= response.ok;
    } catch (error) {
      if (mine.signal.aborted) return;
      if (!(error instanceof TypeError || error instanceof SyntaxError)) throw error;
      // The page says by itself that it is not kept up to date.
      if (headers !== AUTOMATIC || !this.#hasFigures) trouble.textContent = 'The portal does not answer just now.';
    } finally {
      if (this.#request === mine) this.#request = undefined;
    }
    trouble.hidden = !trouble.textContent;
  }
}
