// For trials in which time passes, or a server that the head needs is away.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { portal } from './portal.js';

export const labFile = (name) => fileURLToPath(new URL(`../lab/${name}`, import.meta.url));

/** On a free port of loopback, which it gives, until the portal stops. */
export async function listen(server) {
  server.on('connection', (socket) => portal.atStop(() => socket.on('error', () => {}).destroy()));
  portal.atStop(() => server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

export const silentServer = () => net.createServer((socket) => socket.on('error', () => {}).resume());

export async function freePort() {
  const server = net.createServer();
  const port = await listen(server);
  await once(server.close(), 'close');
  return port;
}

export async function eventually(what, isSo) {
  for (const began = Date.now(); !(await isSo()); await sleep(100)) assert(Date.now() - began < 120_000, `it never came that ${what}`);
}

/** Starts a server, and waits until it prints `ready`. */
export async function daemon([program, ...words], ready) {
  const server = Object.assign(spawn(program, words), { printed: '' });
  portal.atStop(() => server.kill('SIGKILL'));
  for (const stream of [server.stdout, server.stderr]) stream.on('data', (bytes) => (server.printed += bytes));
  await eventually(`${program} listens`, () => (assert.equal(server.exitCode, null, server.printed), server.printed.includes(ready)));
  return server;
}

/** Starts one of tests/lab's servers, and gives its folder and its variables. */
export function lab(script, ...place) {
  const folder = `${process.env.NODEHOUSE_TEST_HOMES}/${script}`;
  const call = (...words) => execFileSync(labFile(script), words, { stdio: 'pipe' });
  portal.atStop(() => (call('down', folder), fs.rmSync(folder, { recursive: true })));
  call('up', folder, ...place);
  const variables = [...fs.readFileSync(`${folder}/env`, 'utf8').matchAll(/^[A-Z]+_(\w+)='(.*)'$/gm)];
  return { folder, ...Object.fromEntries(variables.map(([, name, value]) => [name, value])) };
}

export async function whileFrozen(pid, meanwhile) {
  process.kill(pid, 'SIGSTOP');
  return meanwhile().finally(() => process.kill(pid, 'SIGCONT'));
}

/** Gives the outcome of `wait`, which must take so many seconds, and not much longer. */
export async function taking(seconds, wait) {
  const began = Date.now();
  const outcome = await wait();
  const took = (Date.now() - began) / 1000;
  assert(took > seconds - 1 && took < seconds + 9, `it took ${took} s, not ${seconds}`);
  return outcome;
}

/** Adds to a setup a clock that `setClockAhead` moves. It has no node, which a jump would make look lost. */
export const withClock = ({ prepare = '', ...setup } = {}) => ({
  ...setup,
  flags: ['--nodes=0'],
  prepare: `echo +0 >clock; ln -s /usr/lib/*/faketime/libfaketimeMT.so.1 faketime.so; ${prepare}`,
  variables: {
    // Only the head finds it there. In the shell of root's before it, the library would make a semaphore that the head cannot open.
    LD_PRELOAD: '$ORIGIN/user1/faketime.so',
    FAKETIME_TIMESTAMP_FILE: `${portal.home}/clock`,
    FAKETIME_CACHE_DURATION: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '0',
    NO_FAKE_STAT: '1',
  },
});

/** Of the true time. */
export async function setClockAhead(seconds) {
  portal.bash(`echo +${seconds} >next; mv next clock`);
  // The library leaves these behind when it is killed.
  portal.bash(`for id in $(pgrep -f '^${portal.binary} up'); do rm -f /dev/shm/faketime_shm_$id /dev/shm/sem.faketime_sem_$id; done`);
  await sleep(3000);
}
