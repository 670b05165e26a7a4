// The shapes that most trials have, and makers of their input.

import assert from 'node:assert/strict';
import { refused, taken } from './client.js';

export const [KiB, MiB, DAY] = [2 ** 10, 2 ** 20, 86_400];
export const text = (length) => 'x'.repeat(length);
export const list = (length, item) => Array.from({ length }, (_, index) => item(index + 1));
export const names = (length, prefix = 'n') => list(length, (n) => prefix + n);
export const table = (length, value) => Object.fromEntries(names(length).map((name) => [name, value]));
export const count = (whole, part) => whole.split(part).length - 1;
export const same = (found, wanted) => assert(found === wanted, `wanted ${String(wanted).slice(0, 80)}, got ${String(found).slice(0, 80)}`);
export const within = (found, least, most, what) => assert(found >= least && found <= most, `${what}: wanted ${least} to ${most}, got ${found}`);

/** `attempt(limit)` is taken, and then given to `check`. One more, and `far`, get the status and a message with the cause. */
export const edge = (limit, status, cause, attempt, { far = limit * 10, check } = {}) => async () => {
  const answer = taken(await attempt(limit));
  await check?.(answer, limit);
  for (const size of [limit + 1, far]) refused(await attempt(size), status, cause);
};

/** Calls `add` with 1 to `times`, several at once, and gives the answers, all of which must be good. */
export async function fill(times, add) {
  const answers = [];
  let next = 0;
  await Promise.all(list(8, async () => {
    while (next < times) answers.push(taken(await add(++next)));
  }));
  return answers;
}

/** There is room for so many, and then for none. `check` sees it full. */
export const room = (limit, status, cause, add, check) => async () => {
  const answers = await fill(limit, add);
  for (const more of [1, 2, 3]) refused(await add(limit + more), status, cause);
  await check?.(answers);
};

/** `measure(size)` gives the size up to the limit, and the limit beyond it. */
export const cut = (limit, measure, far = limit * 10) => async () => {
  for (const size of [limit, limit + 1, far]) same(await measure(size), limit);
};

/** With no nodes, a cluster takes a job of any size, and runs none. */
export const NO_NODES = { flags: ['--nodes=0'] };

/** On a portal of its own, which `portal.start` sets up so. */
export const alone = (setup, trial) => Object.assign(trial, { setup });

/** Only when the word on the command line is in its name. */
export const slow = (trial) => Object.assign(trial, { isSlow: true });
