// xterm.js, as the portal sets it up.

import { FitAddon } from '../../vendor/xterm-fit/addon-fit.js';
import { SearchAddon } from '../../vendor/xterm-search/addon-search.js';
import { Unicode11Addon } from '../../vendor/xterm-unicode11/addon-unicode11.js';
import { WebLinksAddon } from '../../vendor/xterm-web-links/addon-web-links.js';
import { Terminal } from '../../vendor/xterm/xterm.js';

/** The node cuts a larger terminal to this. */
const LARGEST = { cols: 1000, rows: 300 };
const IS_MAC = navigator.platform.startsWith('Mac');

const THEME = {
  background: '#0f131a', foreground: '#d5dae3', cursor: '#e7eaf0', selectionBackground: '#2f4a7d',
  black: '#232a37', red: '#f07171', green: '#52c585', yellow: '#e0b04c',
  blue: '#6198f7', magenta: '#c98ae6', cyan: '#4fc1cf', white: '#d5dae3',
  brightBlack: '#7f8a9c', brightRed: '#ff8f8f', brightGreen: '#7be0a7', brightYellow: '#f6d07c',
  brightBlue: '#8db5ff', brightMagenta: '#dcaaf2', brightCyan: '#7bdbe6', brightWhite: '#ffffff',
};

/** @param {HTMLElement} place must be shown, so that characters can be measured */
export function createTerminal(place) {
  const terminal = new Terminal({
    allowProposedApi: true,
    fontFamily: getComputedStyle(place).getPropertyValue('--mono'),
    fontSize: 13,
    lineHeight: 1.1,
    macOptionClickForcesSelection: true,
    scrollback: 10_000,
    // As the node's copy of the screen does.
    scrollOnEraseInDisplay: true,
    theme: THEME,
  });
  const [fitter, search] = [new FitAddon(), new SearchAddon()];
  for (const addon of [fitter, search, new Unicode11Addon(), new WebLinksAddon()]) terminal.loadAddon(addon);
  terminal.unicode.activeVersion = '11';
  terminal.attachCustomKeyEventHandler((event) => isForShell(terminal, event));
  terminal.open(place);
  const fit = () => {
    const size = place.checkVisibility() ? fitter.proposeDimensions() : undefined;
    if (size?.cols && size.rows) terminal.resize(Math.min(size.cols, LARGEST.cols), Math.min(size.rows, LARGEST.rows));
  };
  new ResizeObserver(fit).observe(place);
  return { terminal, search, fit };
}

/** @param {KeyboardEvent} event */
export function isFindKey(event) {
  return event.code === 'KeyF' && event.shiftKey && (event.ctrlKey || event.metaKey);
}

/**
 * @param {Terminal} terminal
 * @param {KeyboardEvent} event
 */
function isForShell(terminal, event) {
  const isControlC = event.type === 'keydown' && event.ctrlKey && !event.altKey && event.keyCode === 67;
  if (!isControlC || !(event.shiftKey || (terminal.hasSelection() && !IS_MAC))) return !isFindKey(event);
  event.preventDefault();
  // Unlike navigator.clipboard, this also works over plain HTTP.
  document.execCommand('copy');
  terminal.clearSelection();
  return false;
}
