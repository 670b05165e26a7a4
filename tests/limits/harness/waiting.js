// Waiting for something, and timing it.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

export const since = (began) => (Date.now() - began) / 1000;

/** Gives what `find` gives, once that is something. */
export async function eventually(what, find, seconds = 120) {
  for (const began = Date.now(); ; await sleep(100)) {
    const found = await find();
    if (found) return found;
    assert(since(began) < seconds, `waited ${seconds} s for ${what}`);
  }
}

/** Gives what `act` gives, which takes so many seconds, or less than `slack` longer on a busy machine. */
export async function takes(seconds, act, slack = 15) {
  const began = performance.now();
  const outcome = await act();
  const took = (performance.now() - began) / 1000;
  assert(took > seconds - 1 && took < seconds + slack, `it took ${took.toFixed(1)} s, not ${seconds}: ${outcome?.text?.slice(0, 200) ?? ''}`);
  return outcome;
}

export const stillWaits = async (promise, seconds = 1) => assert.equal(await Promise.race([promise.then(() => 'an end'), sleep(seconds * 1000, 'a wait')]), 'a wait');
