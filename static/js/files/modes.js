// The boxes of the Permissions dialog. Each changes only its own bit, so files that differ keep their differences.

import { find, on } from '../dom.js';

const mode = find('dialog [name=mode]', HTMLInputElement);
const recursive = find('dialog [name=recursive]', HTMLInputElement);
const boxes = [...document.querySelectorAll('[data-bit]')].filter((box) => box instanceof HTMLInputElement);

/** @type {Set<HTMLInputElement>} */
const changed = new Set();
/** @type {number[]} */
let present = [];

/** @param {number[]} modes */
function tick(modes) {
  changed.clear();
  for (const box of boxes) {
    const having = modes.filter((bits) => (bits >> Number(box.dataset.bit)) & 1).length;
    box.checked = having > 0 && having === modes.length;
    box.indeterminate = having > 0 && having < modes.length;
  }
}

/** @param {number[]} modes of what is chosen */
export function showModes(modes) {
  present = modes;
  tick(modes);
}

const isOctal = () => /^[0-7]{3,4}$/.test(mode.value);

function writeClauses() {
  const clauses = boxes.filter((box) => changed.has(box)).map((box) => {
    const bit = Number(box.dataset.bit);
    // X spares the data files of a tree.
    const right = (box.checked && recursive.checked ? 'Xwr' : 'xwr')[bit % 3];
    return `${'ogu'[Math.floor(bit / 3)]}${box.checked ? '+' : '-'}${right}`;
  });
  mode.value = clauses.join();
}

on('input', '[name=mode]', () => tick(isOctal() ? [parseInt(mode.value, 8)] : present));
on('change', '[name=recursive]', () => changed.size > 0 && writeClauses());
on('change', '[data-bit]', (box) => {
  if (!(box instanceof HTMLInputElement)) return;
  if (isOctal()) {
    mode.value = (parseInt(mode.value, 8) ^ (1 << Number(box.dataset.bit))).toString(8).padStart(3, '0');
  } else {
    changed.add(box);
    writeClauses();
  }
});
