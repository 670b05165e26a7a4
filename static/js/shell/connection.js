// One shell's WebSocket, made again whenever it is lost. docs/shell.md specifies the messages.

import { problemOf } from '../forms.js';
import { AUTOMATIC } from '../live.js';

const ACKNOWLEDGE_BYTES = 32 * 1024;
const FRAME_BYTES = 64 * 1024;
/** The head says something every 20 s. */
const SILENCE_MS = 50_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5000;
const FULL_RESET = '\x1bc';

/**
 * @typedef {{id: string, cluster: string, node: string, job: number | null}} Shell
 * @typedef {object} Status
 * @property {'attached' | 'resting' | 'interrupted' | 'displaced' | 'signed_out' | 'ended'} reason
 * @property {string} [message]
 * @property {number} [exit_code]
 */

export class Connection {
  /** @type {Status} */
  status = { reason: 'resting' };
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Uint8Array<ArrayBuffer>[]} typed while the socket was opening */
  #early = [];
  /** @type {number | undefined} for the next try, or for giving up on a silent socket */
  #timer;
  #pause = FIRST_PAUSE_MS;
  #shell;
  #terminal;
  #changed;

  /**
   * @param {Shell} shell
   * @param {import('../../vendor/xterm/xterm.js').Terminal} terminal
   * @param {() => void} changed is called when `status` has changed
   */
  constructor(shell, terminal, changed) {
    this.#shell = shell;
    this.#terminal = terminal;
    this.#changed = changed;
    terminal.onData((text) => this.#type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
    terminal.onResize(() => this.#tellSize());
  }

  /** Attaches, unless it is attached or the user must decide. */
  wake() {
    if (!this.#socket && ['resting', 'interrupted'].includes(this.status.reason)) this.attach();
  }

  attach() {
    this.detach(this.status);
    const url = new URL(`/api/v1/shells/${this.#shell.id}/socket`, location.href.replace(/^http/, 'ws'));
    url.search = `acknowledge=true&columns=${this.#terminal.cols}&rows=${this.#terminal.rows}`;
    const socket = (this.#socket = new WebSocket(url));
    socket.binaryType = 'arraybuffer';
    let [waiting, shown] = [0, 0];
    this.#expectWord();
    socket.onopen = () => {
      this.#pause = FIRST_PAUSE_MS;
      // The shell's scrollback and screen follow, whole.
      this.#terminal.write(FULL_RESET);
      this.#tellSize();
      for (const bytes of this.#early.splice(0)) socket.send(bytes);
      this.#report({ reason: 'attached' });
    };
    socket.onmessage = ({ data }) => {
      this.#expectWord();
      if (typeof data === 'string') return this.#hear(JSON.parse(data));
      const length = data.byteLength;
      waiting += length;
      this.#terminal.write(new Uint8Array(data), () => {
        [waiting, shown] = [waiting - length, shown + length];
        if (shown < ACKNOWLEDGE_BYTES || this.#socket !== socket) return;
        socket.send(JSON.stringify({ type: 'acknowledge', bytes: shown }));
        shown = 0;
      });
      // A browser slows a hidden tab down, which would slow the user's program down too.
      if (document.hidden && waiting > ACKNOWLEDGE_BYTES) this.detach({ reason: 'resting' });
    };
    socket.onclose = () => this.#recover();
  }

  /** @param {Status} status */
  detach(status) {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    [this.#socket, this.#early] = [undefined, []];
    this.#report(status);
  }

  /** @param {Status} status */
  #report(status) {
    this.status = status;
    this.#changed();
  }

  #expectWord() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#recover(), SILENCE_MS);
  }

  /** @param {{type: string} & Status} message */
  #hear(message) {
    if (message.type !== 'closing') return;
    if (message.reason === 'interrupted') this.#recover();
    else this.detach(message);
  }

  /** A browser does not say why a socket was refused, so the shell is asked for in the plain way. */
  async #recover() {
    const wasAttached = this.status.reason === 'attached';
    const status = { reason: /** @type {const} */ ('interrupted'), message: this.status.message };
    if (this.status.reason !== 'interrupted') status.message = 'The connection was lost. The shell goes on. Reconnecting…';
    this.detach(status);
    this.#timer = setTimeout(() => document.hidden || this.wake(), this.#pause);
    this.#pause = Math.min(this.#pause * 2, LONGEST_PAUSE_MS);
    if (wasAttached) return;

    const response = await fetch(`/api/v1/shells/${this.#shell.id}`, { headers: AUTOMATIC }).catch(() => undefined);
    if (!response || this.status.reason !== 'interrupted') return;
    if (response.status === 404) {
      this.detach({ reason: 'ended', message: 'The shell has ended.' });
    } else if (response.status === 401 || response.status === 403) {
      this.detach({ reason: 'signed_out', message: (await problemOf(response)).detail });
    } else if (response.ok && this.#pause === LONGEST_PAUSE_MS) {
      const message = `The portal answers, but ${this.#shell.node} does not, or a proxy blocks WebSockets. Still trying…`;
      this.#report({ reason: 'interrupted', message });
    }
  }

  /** @param {Uint8Array<ArrayBuffer>} bytes */
  #type(bytes) {
    for (let at = 0; at < bytes.length; at += FRAME_BYTES) {
      const part = bytes.subarray(at, at + FRAME_BYTES);
      if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(part);
      // After a loss, the user cannot know what the keys would land on.
      else if (this.#socket && this.status.reason === 'resting') this.#early.push(part);
    }
  }

  #tellSize() {
    const { cols: columns, rows } = this.#terminal;
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type: 'resize', columns, rows }));
  }
}
