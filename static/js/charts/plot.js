// One chart, drawn by uPlot in the page's colours.

import uPlot from '../../vendor/uplot/uPlot.esm.js';
import { find } from '../dom.js';
import { colour, written } from './figures.js';

/**
 * @typedef {import('./figures.js').Unit} Unit
 * @typedef {{ metric: string, label: string, unit: Unit, values: (number | null)[] }} Series
 * @typedef {{ from: number, to: number, step_seconds: number, times: number[], series: Series[] }} Chart
 * @typedef {{ zoom?: (from: number, to: number) => void, pick?: (index: number) => void, hasBars?: boolean }} Manner
 */

const HEIGHT = 165;
const DAY = 86400;
/** Lines differ in more than colour. charts.css marks the legend alike. */
const LINES = [
  { tone: '--accent', dash: [] },
  { tone: '--wait', dash: [6, 4] },
  { tone: '--bad', dash: [2, 3] },
];
const LEAST_DRAG_PIXELS = 5;
/** The share of the time that a zoom by key keeps. */
const KEY_ZOOM = 1 / 4;
const SPANS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY, 2 * DAY, 7 * DAY, 30 * DAY];
const BINARY = Array.from({ length: 60 }, (_, power) => 2 ** power);
/** @type {Partial<Record<Unit, number[]>>} */
const TICKS = { bytes: BINARY, bytes_per_second: BINARY, seconds: [0.5, ...SPANS], percent: [25, 50, 100] };

/**
 * @param {number} seconds since 1970
 * @param {Intl.DateTimeFormatOptions} parts
 */
const when = (seconds, parts) => new Date(seconds * 1000).toLocaleString(undefined, parts);

/**
 * @param {number} at
 * @param {number} apart seconds between the ticks
 */
function tick(at, apart) {
  if (apart >= 28 * DAY) return when(at, { month: 'short', year: '2-digit' });
  if (apart >= DAY || new Date(at * 1000).toTimeString().startsWith('00:00:00')) return when(at, { month: 'short', day: 'numeric' });
  return when(at, { timeStyle: apart < 60 ? 'medium' : 'short' });
}

/** @type {Set<Plot>} */
const drawn = new Set();
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => [...drawn].forEach((plot) => plot.repaint()));

export class Plot {
  #figure;
  #area;
  #manner;
  /** @type {uPlot | undefined} */
  #plot;
  /** @type {Chart | undefined} */
  #chart;
  /** @type {Series[]} */
  #series = [];

  /**
   * @param {HTMLElement} figure with `data-metrics`
   * @param {Manner} manner
   */
  constructor(figure, manner) {
    this.#figure = figure;
    this.#area = find('.plot', HTMLElement, figure);
    this.#manner = manner;
    this.#area.toggleAttribute('data-leads', Boolean(manner.pick));
    const keys = ['← → choose a point', manner.zoom && '+ zooms in', manner.pick && 'Enter opens its log', '1 2 3 hide a line'];
    const ariaLabel = `Chart of ${figure.querySelector('figcaption')?.textContent}`;
    Object.assign(this.#area, { tabIndex: 0, role: 'application', ariaLabel, ariaDescription: keys.filter(Boolean).join(' · ') });
    this.#area.addEventListener('keydown', (event) => this.#press(event));
    this.#area.addEventListener('blur', () => this.#point());
    new ResizeObserver(() => this.#plot?.setSize({ width: this.#area.clientWidth, height: HEIGHT })).observe(this.#area);
  }

  get metrics() {
    return this.#figure.dataset.metrics?.split(',') ?? [];
  }

  /**
   * Shows its own metrics, of all that the chart has.
   * @param {Chart} chart
   */
  show(chart) {
    const own = this.metrics.flatMap((metric) => chart.series.filter((it) => it.metric === metric));
    const measured = own.filter((it) => it.values.some((value) => value !== null));
    const series = measured.length > 0 ? measured : own.slice(0, 1);
    const isAlike = series.map((it) => it.metric).join() === this.#series.map((it) => it.metric).join();
    [this.#chart, this.#series] = [chart, series];
    this.#figure.hidden = measured.length === 0 && this.#figure.hasAttribute('data-optional');
    if (measured.length === 0) this.#area.dataset.empty = 'Nothing was measured in this time.';
    else delete this.#area.dataset.empty;
    if (isAlike && this.#plot) this.#plot.setData(this.#data(chart));
    else this.repaint();
  }

  repaint() {
    this.#plot?.destroy();
    this.#plot = undefined;
    drawn.delete(this);
    if (!this.#chart || this.#figure.hidden || !this.#figure.isConnected) return;
    this.#plot = new uPlot(this.#options(), this.#data(this.#chart), this.#area);
    drawn.add(this);
    const { over, root } = this.#plot;
    // The time's cell has a heading that is not shown, so this is no table to a screen reader.
    find('table', HTMLElement, root).role = 'presentation';
    let pressedAt = 0;
    over.addEventListener('mousedown', (event) => (pressedAt = event.clientX));
    over.addEventListener('click', (event) => {
      const index = this.#plot?.cursor.idx;
      if (Math.abs(event.clientX - pressedAt) < LEAST_DRAG_PIXELS && typeof index === 'number') this.#manner.pick?.(index);
    });
  }

  /**
   * Does by key what the pointer does.
   * @param {KeyboardEvent} event
   */
  #press(event) {
    const [plot, { key }] = [this.#plot, event];
    if (!plot || !this.#chart?.times.length || event.ctrlKey || event.metaKey || event.altKey) return;
    const [{ from, to, times }, at] = [this.#chart, plot.cursor.idx ?? undefined];
    // The latest point may have no value yet.
    const last = times.length - (times.length > 1 && plot.data.slice(1).every((values) => typeof values[times.length - 1] !== 'number') ? 2 : 1);
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[key];
    if (step !== undefined) {
      this.#point(Math.max(0, Math.min(last, (at ?? last + 1) + step)));
    } else if (key === '+' || key === '=') {
      const kept = times[at ?? last];
      this.#manner.zoom?.(kept - (kept - from) * KEY_ZOOM, kept + (to - kept) * KEY_ZOOM);
    } else if (key === 'Enter' && at !== undefined) {
      this.#manner.pick?.(at);
    } else if (Number(key) > 0 && key in plot.series) {
      plot.setSeries(Number(key), { show: !plot.series[Number(key)].show });
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {number} [index] of the point that the legend is to show, and a screen reader to say */
  #point(index) {
    const [plot, time] = [this.#plot, this.#chart?.times[index ?? -1]];
    if (!plot) return;
    find('table', HTMLElement, plot.root).ariaLive = time === undefined ? null : 'polite';
    // Left of the drawing is uPlot's word for nowhere.
    plot.setCursor({ left: time === undefined ? -10 : Math.max(0, plot.valToPos(time, 'x')), top: 0 });
  }

  /**
   * @param {Chart} chart
   * @returns {uPlot.AlignedData}
   */
  #data(chart) {
    return [chart.times, ...this.#series.map((it) => it.values)];
  }

  /** @returns {uPlot.Options} */
  #options() {
    const [{ zoom, hasBars }, { unit }] = [this.#manner, this.#series[0]];
    const axis = { stroke: colour('var(--soft)'), font: '11px Inter, system-ui, sans-serif', ticks: { show: false } };
    return {
      width: this.#area.clientWidth,
      height: HEIGHT,
      padding: [10, 28, 0, 0],
      cursor: { y: false, drag: { x: Boolean(zoom), setScale: false, dist: LEAST_DRAG_PIXELS } },
      scales: {
        x: { range: () => [this.#chart?.from ?? 0, this.#chart?.to ?? 0] },
        y: { range: (_, __, most) => [0, unit === 'percent' ? 100 : 1.05 * Math.max(most || 1, unit === 'seconds' ? 1 : 0)] },
      },
      axes: [
        { ...axis, size: 26, space: 84, grid: { show: false }, values: (_, times, __, ___, apart) => times.map((at) => tick(at, apart)) },
        {
          ...axis,
          size: unit === 'bytes_per_second' ? 68 : unit === 'count' && !hasBars ? 48 : 56,
          space: 34,
          incrs: TICKS[unit],
          grid: { stroke: colour('var(--line)'), width: 1 },
          values: (_, values) => values.map((value) => written(value, unit)),
        },
      ],
      series: [{ value: (_, at) => this.#moment(at) }, ...this.#series.map((series, index) => this.#line(series, index, hasBars))],
      hooks: {
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            if (width >= LEAST_DRAG_PIXELS) zoom?.(plot.posToVal(left, 'x'), plot.posToVal(left + width, 'x'));
            plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          },
        ],
      },
    };
  }

  /** @param {number | null} at of the point under the pointer */
  #moment(at) {
    const step = this.#chart?.step_seconds ?? 0;
    if (at === null) return this.#manner.hasBars ? '' : `Latest ${written(step, 'seconds')}`;
    if (step >= 28 * DAY) return when(at, { month: 'long', year: 'numeric' });
    return when(at, { dateStyle: 'medium', timeStyle: step >= DAY ? undefined : step < 60 ? 'medium' : 'short' });
  }

  /**
   * @param {Series} series
   * @param {number} index
   * @param {boolean | undefined} hasBars
   * @returns {uPlot.Series}
   */
  #line({ label, unit }, index, hasBars) {
    const { tone, dash } = LINES[index];
    const isBar = hasBars && unit !== 'percent';
    const values = () => this.#series[index].values;
    /** @param {number} at */
    const isAlone = (at) => values()[at] !== null && (values()[at - 1] ?? null) === null && (values()[at + 1] ?? null) === null;
    return {
      label,
      stroke: colour(`var(${tone})`),
      width: isBar ? 0 : 1.5,
      dash: dash.map((length) => length * devicePixelRatio),
      fill: index === 0 ? colour(`color-mix(in srgb, var(${tone}) ${isBar ? 100 : 13}%, transparent)`) : undefined,
      paths: isBar ? uPlot.paths.bars?.({ size: [0.7, 40] }) : undefined,
      // A value between two gaps makes no line.
      points: { show: false, size: 5, fill: colour(`var(${tone})`), filter: () => (isBar ? null : [...values().keys()].filter(isAlone)) },
      value: (_, value, __, at) => {
        const shown = at === null && !hasBars ? values().slice(-2).findLast((it) => it !== null) : value;
        return typeof shown === 'number' ? written(shown, unit) : at === null ? '' : '–';
      },
    };
  }
}
