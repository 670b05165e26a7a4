// Servers that a trial starts beside the portal, on loopback.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { fileURLToPath } from 'node:url';
import { portal } from './portal.js';
import { list } from './trials.js';
import { eventually } from './waiting.js';

export const labFile = (name) => fileURLToPath(new URL(`../../lab/${name}`, import.meta.url));

/** On a free port of loopback, which it gives, until the portal stops. */
export async function listen(server) {
  server.on('connection', (socket) => portal.atStop(() => socket.on('error', () => {}).destroy()));
  portal.atStop(() => server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

export const silentServer = () => net.createServer((socket) => socket.on('error', () => {}).resume());

/** All are open at once, so that they differ. */
export async function freePorts(count) {
  const servers = list(count, silentServer);
  const ports = await Promise.all(servers.map(listen));
  await Promise.all(servers.map((it) => once(it.close(), 'close')));
  return ports;
}

export const freePort = async () => (await freePorts(1))[0];

/** Starts a server, and waits until it prints `ready`. */
export async function daemon([program, ...words], ready) {
  const server = Object.assign(spawn(program, words), { printed: '' });
  portal.atStop(() => server.kill('SIGKILL'));
  for (const stream of [server.stdout, server.stderr]) stream.on('data', (bytes) => (server.printed += bytes));
  await eventually(`${program} to listen`, () => (assert.equal(server.exitCode, null, server.printed), server.printed.includes(ready)));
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
