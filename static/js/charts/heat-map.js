// <heat-map>: a tile for each node, on one canvas, which stays quick where ten thousand elements would not.

import { find } from '../dom.js';
import { Fetching, colour, written } from './figures.js';

/**
 * @typedef {{ name: string, nodes: string[], values: (number | null)[], heat: number[], troubles: string[] }} ClusterHeat
 * @typedef {{ label: string, unit: import('./figures.js').Unit, clusters: ClusterHeat[] }} Figures
 * @typedef {{ cluster: string, name: string, value: number | null, heat: number, trouble: string }} Tile
 */

const LARGEST_TILE = 26;
const SMALLEST_TILE = 3;
const SHADES = 10;
const HIGHEST_SHOWN = 10;
const CURRENT_FOR_MS = 2000;

/**
 * Its sign, and the variables of its ground and of the sign.
 * @param {string} trouble
 */
function look(trouble) {
  if (trouble === 'unreachable' || trouble === 'lost') return ['✕', '--bad', '--on-accent'];
  return trouble === 'offline' ? ['–', '--edge', '--text'] : ['!', '--wait', '--on-accent'];
}

/** @param {Tile} tile */
const pageOf = ({ cluster, name }) => `/clusters/${encodeURIComponent(cluster)}/nodes/${encodeURIComponent(name)}`;

export class HeatMap extends Fetching {
  static observedAttributes = ['data-query', 'data-sort'];

  /** @type {Figures | undefined} */
  #figures;
  /** @type {Tile[]} */
  #tiles = [];
  #side = LARGEST_TILE;
  #columns = 1;
  /** The tile under the pointer or the keyboard's cursor. */
  #pointed = -1;
  /** @type {ImageData | undefined} */
  #picture;
  #hasBegun = false;

  get #canvas() {
    return find('canvas', HTMLCanvasElement, this);
  }

  connectedCallback() {
    if (!this.#hasBegun) this.#begin();
    super.connectedCallback();
  }

  #begin() {
    this.#hasBegun = true;
    const canvas = this.#canvas;
    /** @param {MouseEvent} event */
    const under = ({ offsetX, offsetY }) =>
      Math.floor(offsetY / this.#side) * this.#columns + Math.min(Math.floor(offsetX / this.#side), this.#columns - 1);
    canvas.addEventListener('mousemove', (event) => this.#point(under(event)));
    canvas.addEventListener('mouseleave', () => this.#point(-1));
    canvas.addEventListener('click', (event) => this.#open(under(event)));
    canvas.addEventListener('keydown', (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.#columns, ArrowDown: this.#columns }[event.key];
      if (event.key === 'Enter') this.#open(this.#pointed);
      if (step === undefined) return;
      event.preventDefault();
      const next = this.#pointed < 0 ? 0 : this.#pointed + step;
      if (next in this.#tiles) this.#point(next);
    });
    this.addEventListener('change', () => this.load());
    let width = 0;
    new ResizeObserver(([{ contentRect }]) => {
      // Painting changes the height, which must not be done from here.
      if (width !== contentRect.width) requestAnimationFrame(() => this.#paint());
      ({ width } = contentRect);
    }).observe(find('.heat', HTMLElement, this));
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.#paint());
  }

  address() {
    const chosen = this.querySelector('select');
    return `/api/v1/heat-map?${chosen ? `metric=${chosen.value}` : this.dataset.query}`;
  }

  /** @param {Figures} figures */
  show(figures) {
    this.#figures = figures;
    const tiles = figures.clusters.flatMap(({ name: cluster, nodes, values, heat, troubles }) =>
      nodes.map((name, at) => ({ cluster, name, value: values[at], heat: heat[at], trouble: troubles[at] })),
    );
    const falling = tiles.toSorted((one, other) => (other.value ?? -1) - (one.value ?? -1));
    this.#tiles = this.dataset.sort === 'value' ? falling : tiles;
    const measured = falling.filter((tile) => tile.value !== null);
    const extent = measured.length > 0 ? `from ${this.#value(measured[measured.length - 1])} to ${this.#value(measured[0])}` : 'not measured';
    const count = `${tiles.length.toLocaleString()} ${tiles.length === 1 ? 'node' : 'nodes'}`;
    find('[data-key]', HTMLElement, this).textContent =
      tiles.length === 0 ? 'No node matches.' : `${count}, ${extent}. Faint is low, strong is high · ✕\xa0silent · !\xa0draining or new · –\xa0offline`;
    this.#list(measured.slice(0, HIGHEST_SHOWN));
    this.#paint();
    return CURRENT_FOR_MS;
  }

  /** @param {Tile} tile */
  #value({ value }) {
    return value === null || !this.#figures ? 'not measured' : written(value, this.#figures.unit);
  }

  /** @param {Tile[]} tiles */
  #list(tiles) {
    const list = this.querySelector('[data-highest]');
    if (!list || list.contains(document.activeElement)) return;
    const entries = tiles.flatMap((tile) => {
      const term = document.createElement('dt');
      term.append(Object.assign(document.createElement('a'), { href: pageOf(tile), textContent: tile.name }));
      return [term, Object.assign(document.createElement('dd'), { textContent: this.#value(tile) })];
    });
    list.replaceChildren(...entries);
  }

  /** @param {number} index */
  #corner(index) {
    return [(index % this.#columns) * this.#side, Math.floor(index / this.#columns) * this.#side];
  }

  #paint() {
    const [canvas, count] = [this.#canvas, this.#tiles.length];
    const width = find('.heat', HTMLElement, this).clientWidth;
    const pen = canvas.getContext('2d', { willReadFrequently: true });
    if (!pen || width < LARGEST_TILE) return;
    let side = LARGEST_TILE;
    while (side > SMALLEST_TILE && Math.ceil(count / Math.floor(width / side)) * side > Number(this.dataset.room)) side -= 1;
    [this.#side, this.#columns] = [side, Math.floor(width / side)];
    const height = Math.ceil(count / this.#columns) * side;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(devicePixelRatio, devicePixelRatio);

    const shade = (/** @type {number} */ step) => colour(`color-mix(in srgb, var(--accent) ${14 + (86 * step) / SHADES}%, var(--card))`);
    const shades = Array.from({ length: SHADES + 1 }, (_, step) => shade(step));
    const tones = Object.fromEntries(['--bad', '--wait', '--edge', '--off-bg', '--text', '--on-accent'].map((it) => [it, colour(`var(${it})`)]));
    const inner = side - (side >= 16 ? 3 : side >= 6 ? 1 : 0);
    Object.assign(pen, { font: `700 ${Math.max(side / 2, 7)}px sans-serif`, textAlign: 'center', textBaseline: 'middle' });
    this.#tiles.forEach(({ value, heat, trouble }, index) => {
      const [[x, y], [sign, ground, ink]] = [this.#corner(index), look(trouble)];
      pen.fillStyle = trouble ? tones[ground] : value === null ? tones['--off-bg'] : shades[Math.ceil((heat * SHADES) / 100)];
      pen.beginPath();
      pen.roundRect(x, y, inner, inner, side >= 16 ? 3 : 0);
      pen.fill();
      if (!trouble || side < 7) return;
      pen.fillStyle = tones[ink];
      pen.fillText(sign, x + inner / 2, y + inner / 2 + 0.5);
    });
    this.#picture = count > 0 ? pen.getImageData(0, 0, canvas.width, canvas.height) : undefined;
    this.#point(this.#pointed);
  }

  /** @param {number} index */
  #point(index) {
    const [tile, pen] = [this.#tiles[index], this.#canvas.getContext('2d')];
    const hasClusters = (this.#figures?.clusters.length ?? 0) > 1;
    const said = tile && `${tile.name}${hasClusters ? ` of ${tile.cluster}` : ''}: ${[this.#value(tile), tile.trouble].filter(Boolean).join(', ')}`;
    const status = find('[data-pointed]', HTMLElement, this);
    // A screen reader would say it again.
    if (status.textContent !== (said ?? '')) status.textContent = said ?? '';
    this.#pointed = tile ? index : -1;
    if (!pen || !this.#picture) return;
    pen.putImageData(this.#picture, 0, 0);
    if (!tile) return;
    const [[x, y], inner] = [this.#corner(index), this.#side - (this.#side >= 16 ? 5 : 2)];
    Object.assign(pen, { strokeStyle: colour('var(--text)'), lineWidth: 2 });
    pen.strokeRect(x + 1, y + 1, inner, inner);
  }

  /** @param {number} index */
  #open(index) {
    if (index in this.#tiles) location.assign(pageOf(this.#tiles[index]));
  }
}
