// Shows the end of a run's output, and adds to it as it grows. Lines that are there stay untouched,
// so that they can be selected; the view follows only while it is scrolled to the end.

import { problemOf } from './forms.js';
import { AUTOMATIC } from './live.js';

const TAIL_BYTES = 256 * 1024;
const MAX_CHARS = 1024 * 1024;
// eslint-disable-next-line no-control-regex
const TERMINAL_CODES = /\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|\x1b[()][A-Z0-9]/g;

/**
 * Without colour codes, and with only the last state of a line that redraws itself.
 * @param {string} text
 */
export function readable(text) {
  return text.split('\n').map((line) => lastDrawn(line).replace(TERMINAL_CODES, '').replaceAll('\r', '')).join('\n');
}

/** @param {string} line */
function lastDrawn(line) {
  let end = line.length;
  while (line[end - 1] === '\r') end -= 1;
  return line.slice(line.lastIndexOf('\r', end - 1) + 1);
}

/** @param {string} text */
function aside(text) {
  return Object.assign(document.createElement('span'), { className: 'aside', textContent: text });
}

export class OutputView {
  /** The run that is shown, and its state when it was last read. */
  #run = '';
  #state = '';
  /** @type {number | undefined} the next byte to read */
  #offset;
  #decoder = new TextDecoder();
  /** The line that has not ended yet, as it was written. */
  #line = '';
  #lineNode = new Text();
  #isReading = false;
  #isDue = false;
  #pane;

  /** @param {HTMLElement} pane its data attributes name the run */
  constructor(pane) {
    this.#pane = pane;
  }

  async update() {
    this.#isDue = true;
    if (this.#isReading) return;
    this.#isReading = true;
    while (this.#isDue) {
      this.#isDue = false;
      // The page says so itself when the portal does not answer.
      await this.#read().catch((error) => error instanceof TypeError || reportError(error));
    }
    this.#isReading = false;
  }

  async #read() {
    const { source, run, state = '' } = this.#pane.dataset;
    if (this.#run !== `${source} ${run}`) [this.#run, this.#state, this.#offset] = [`${source} ${run}`, '', undefined];
    if (!run) return this.#pane.replaceChildren();
    if (state !== 'running' && state === this.#state) return;

    const from = this.#offset === undefined ? `tail=${TAIL_BYTES}` : `offset=${this.#offset}`;
    const response = await fetch(`${source}&${from}`, { headers: AUTOMATIC });
    if (!response.ok) {
      this.#offset = undefined;
      return this.#pane.replaceChildren(aside((await problemOf(response)).detail));
    }
    const [size, start] = ['size', 'offset'].map((name) => Number(response.headers.get(`nodehouse-${name}`)));
    // It grew faster than anyone reads, or its file was emptied.
    if (this.#offset !== undefined && (start !== this.#offset || size - start > TAIL_BYTES)) {
      [this.#offset, this.#isDue] = [undefined, true];
      return response.body?.cancel();
    }
    const bytes = await response.arrayBuffer();
    const isAtEnd = this.#pane.scrollHeight - this.#pane.scrollTop - this.#pane.clientHeight < 8;
    const isNew = this.#offset === undefined;
    if (isNew) this.#begin(start > 0);
    if (bytes.byteLength > 0) this.#append(this.#decoder.decode(bytes, { stream: true }));
    if (isNew || isAtEnd) this.#pane.scrollTop = this.#pane.scrollHeight;
    [this.#offset, this.#state] = [start + bytes.byteLength, state];
    // While the viewer reads further up, more is kept.
    if ((this.#pane.textContent?.length ?? 0) > MAX_CHARS * (isAtEnd ? 1 : 4)) [this.#offset, this.#isDue] = [undefined, state === 'running'];
  }

  /** @param {boolean} isCut */
  #begin(isCut) {
    [this.#decoder, this.#line, this.#lineNode] = [new TextDecoder(), '', new Text()];
    this.#pane.replaceChildren(...(isCut ? [aside('Only the end is shown here.')] : []));
  }

  /** @param {string} more */
  #append(more) {
    const text = this.#line + more;
    const end = text.lastIndexOf('\n') + 1;
    if (!this.#lineNode.isConnected) this.#pane.append(this.#lineNode);
    if (end > 0) this.#lineNode.before(readable(text.slice(0, end)));
    this.#line = lastDrawn(text.slice(end));
    this.#lineNode.data = readable(this.#line);
  }
}
