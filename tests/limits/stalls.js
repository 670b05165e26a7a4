// A file system that hangs, and waiting for what does.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { portal } from './portal.js';

/** FUSE with nobody serving it hangs as NFS does when its server has gone. Gives a function that makes it fail instead. */
export function hang(point) {
  fs.mkdirSync(point, { recursive: true });
  let server = fs.openSync('/dev/fuse', 'r+');
  const options = 'fd=3,rootmode=40755,user_id=0,group_id=0,allow_other';
  execFileSync('mount', ['-icn', '-t', 'fuse', '-o', options, 'hung', point], { stdio: ['ignore', 'ignore', 'pipe', server] });
  const end = () => (server &&= fs.closeSync(server));
  portal.atStop(() => (end(), execFileSync('umount', ['-lcn', point])));
  return end;
}

/** The answer of `ask`, which must come after so many seconds, and less than `slack` later. */
export async function after(seconds, ask, slack = 15) {
  const [began, answer] = [performance.now(), await ask()];
  const took = (performance.now() - began) / 1000;
  assert(took > seconds - 0.2 && took < seconds + slack, `wanted an answer after ${seconds} s, got one after ${took.toFixed(1)}`);
  return answer;
}

export async function eventually(isTrue, seconds = 60) {
  for (const began = Date.now(); !(await isTrue()); await sleep(100)) assert(Date.now() - began < seconds * 1000, `waited in vain for ${isTrue}`);
}
