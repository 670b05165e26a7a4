// <chart-set>: charts of one subject that share a time range. templates/charts/parts.html has its parts.

import { holdFocus } from '../dom.js';
import { Fetching } from './figures.js';
import { Plot } from './plot.js';

const RANGE = ['last', 'from', 'to'];
const LEAST_ZOOM_SECONDS = 10;
const LONGEST_WAIT_MS = 60_000;

/** @param {number} seconds since 1970 */
const rfc3339 = (seconds) => new Date(Math.round(seconds) * 1000).toISOString().replace('.000', '');

export class ChartSet extends Fetching {
  static observedAttributes = ['data-query'];

  /** @type {Plot[]} */
  #plots = [];
  /** @type {import('./plot.js').Chart | undefined} */
  #chart;
  /**
   * The range that is shown comes last, after those from which it was zoomed.
   * @type {Record<string, string>[]}
   */
  #ranges = [];

  connectedCallback() {
    if (this.#plots.length === 0) this.#begin();
    super.connectedCallback();
  }

  #begin() {
    const manner = {
      zoom: this.#zoom,
      pick: document.querySelector('.menu a[href="/logs"]') ? this.#openLog : undefined,
    };
    for (const figure of this.querySelectorAll('figure')) this.#plots.push(new Plot(figure, manner));
    const stated = [...new URLSearchParams(location.search)].filter(([name]) => this.hasAttribute('data-in-url') && RANGE.includes(name));
    this.#ranges = [{ last: this.dataset.last ?? '' }];
    if (stated.length > 0) this.#ranges.splice(stated.some(([name]) => name === 'last') ? 0 : 1, 1, Object.fromEntries(stated));
    this.addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      const { last } = target.dataset;
      this.#go(last === undefined ? this.#ranges.slice(0, -1) : [{ last }]);
    });
  }

  /** @param {Record<string, string>[]} ranges */
  #go(ranges) {
    this.#ranges = ranges;
    if (this.hasAttribute('data-in-url')) {
      const url = new URL(location.href);
      for (const name of RANGE) url.searchParams.delete(name);
      for (const [name, value] of Object.entries(ranges.at(-1) ?? {})) url.searchParams.set(name, value);
      history.replaceState(null, '', url);
    }
    this.load();
  }

  /**
   * The head answers a shorter range with finer points.
   * @param {number} from
   * @param {number} to
   */
  #zoom = (from, to) => this.#go([...this.#ranges, { from: rfc3339(from), to: rfc3339(Math.max(to, from + LEAST_ZOOM_SECONDS)) }]);

  /** @param {number} index */
  #openLog = (index) => {
    if (!this.#chart) return;
    const { times, step_seconds } = this.#chart;
    location.assign(this.#logAddress(times[index], times[index + 1] ?? times[index] + step_seconds));
  };

  /**
   * @param {number} from
   * @param {number} to
   */
  #logAddress(from, to) {
    const query = new URLSearchParams({ from: rfc3339(from), to: rfc3339(to) });
    for (const [name, value] of new URLSearchParams(this.dataset.query)) {
      if (name !== 'group') query.set(name === 'pool' ? 'q' : name, value);
    }
    return `/logs?${query}`;
  }

  address() {
    const metrics = this.#plots.flatMap((plot) => plot.metrics).join();
    return `/api/v1/charts?${new URLSearchParams({ ...this.#ranges.at(-1), metrics })}&${this.dataset.query}`;
  }

  /** @param {import('./plot.js').Chart} chart */
  show(chart) {
    this.#chart = chart;
    const [range, isEmpty] = [this.#ranges.at(-1), chart.times.length === 0];
    for (const part of this.querySelectorAll('[data-unless-empty]')) {
      if (part instanceof HTMLElement && !isEmpty) part.hidden = false;
    }
    for (const plot of this.#plots) plot.show(chart);
    const restoreFocus = holdFocus();
    for (const button of this.querySelectorAll('button')) {
      if (button.dataset.last === undefined) button.hidden = this.#ranges.length === 1;
      else button.ariaPressed = String(button.dataset.last === range?.last);
    }
    restoreFocus();
    this.querySelector('[data-csv]')?.setAttribute('href', `${this.address()}&format=csv`);
    this.querySelector('[data-log]')?.setAttribute('href', this.#logAddress(chart.from, chart.to));
    return Math.min(500 * chart.step_seconds, LONGEST_WAIT_MS);
  }
}
