// <report-charts>: a report's rows by hour, day or month, which the page brings in `data-chart`.

import { Plot } from './plot.js';

/** @type {[string, string, import('./figures.js').Unit][]} */
const COLUMNS = [
  ['core_hours', 'Core-hours', 'count'],
  ['gpu_hours', 'GPU-hours', 'count'],
  ['cost', 'Cost', 'count'],
  ['started_jobs', 'Jobs', 'count'],
  ['mean_wait_seconds', 'Mean wait', 'seconds'],
  ['utilisation_percent', 'Utilisation', 'percent'],
  ['availability_percent', 'Availability', 'percent'],
];
const STEP_SECONDS = { hour: 3600, day: 86400, month: 30 * 86400 };

/**
 * A day or month is drawn at the viewer's own midnight, so that it keeps its name in any zone.
 * @param {string} name
 */
const secondsOf = (name) => Date.parse(name.endsWith('Z') ? name : `${name.length === 7 ? `${name}-01` : name}T00:00`) / 1000;

/**
 * All of them, so that a bar is as wide as its step, and one with no row is a gap.
 * @param {number} first
 * @param {number} last
 * @param {keyof typeof STEP_SECONDS} step
 */
function steps(first, last, step) {
  const times = [];
  for (const time = new Date(first * 1000); time.getTime() <= last * 1000; ) {
    times.push(time.getTime() / 1000);
    if (step === 'hour') time.setUTCHours(time.getUTCHours() + 1);
    else if (step === 'day') time.setHours(24, 0, 0, 0);
    else time.setMonth(time.getMonth() + 1);
  }
  return times;
}

export class ReportCharts extends HTMLElement {
  static observedAttributes = ['data-chart'];

  /** @type {Plot[]} */
  #plots = [];

  connectedCallback() {
    if (this.#plots.length === 0) this.#plots = [...this.querySelectorAll('figure')].map((figure) => new Plot(figure, { hasBars: true }));
    this.attributeChangedCallback();
  }

  attributeChangedCallback() {
    /** @type {{ step: keyof typeof STEP_SECONDS, first: string, last: string, rows: Record<string, any>[] }} */
    const { step, first, last, rows } = JSON.parse(this.dataset.chart ?? '');
    const step_seconds = STEP_SECONDS[step];
    const edge = (/** @type {string} */ name) => secondsOf(step === 'month' ? name.slice(0, 7) : name);
    const times = steps(edge(first), edge(last), step);
    const byTime = new Map(rows.map((row) => [secondsOf(row.name), row]));
    const series = COLUMNS.map(([metric, label, unit]) => {
      const isUsed = unit === 'percent' || rows.some((row) => row[metric] > 0);
      return { metric, label, unit, values: times.map((at) => (isUsed ? (byTime.get(at)?.[metric] ?? null) : null)) };
    });
    const [from, to] = [edge(first) - step_seconds / 2, edge(last) + step_seconds / 2];
    for (const plot of this.#plots) plot.show({ from, to, step_seconds, times, series });
  }
}
