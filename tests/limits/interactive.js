import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { api, bearer, must, page, pages } from './harness/client.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, count, room, same, text } from './harness/trials.js';

/** As much of a WebSocket client as this needs. What it has `seen` is still in its frames. */
async function attach({ id }, query = '') {
  const headers = { ...bearer(), connection: 'upgrade', upgrade: 'websocket', 'sec-websocket-version': 13, 'sec-websocket-key': btoa(text(16)) };
  const [, socket, first] = await once(http.get(`${portal.url}/api/v1/shells/${id}/socket?${query}`, { headers }), 'upgrade');
  let seen = first.toString('latin1');
  socket.on('data', (bytes) => (seen += bytes.toString('latin1'))).on('error', () => {});
  return {
    socket,
    type(input) {
      // Binary, with a length of 64 bits and a mask of zeros.
      const header = Buffer.from([0x82, 0xff, ...Buffer.alloc(12)]);
      header.writeUInt32BE(input.length, 6);
      socket.write(Buffer.concat([header, Buffer.from(input)]));
    },
    async sees(pattern) {
      for (const began = Date.now(); !pattern.test(seen); await sleep(20)) {
        assert(Date.now() - began < 30_000 && !socket.closed, `the shell did not show ${pattern}, but ${seen.slice(-200)}`);
      }
      return seen;
    },
  };
}

/** A new shell, once it runs this command on a terminal that passes every byte on. */
async function running(command) {
  const viewer = await attach(await must('POST /shells'));
  viewer.type(`stty raw -echo; echo ready$?; ${command}\n`);
  await viewer.sees(/ready0/);
  return viewer;
}

export default {
  Shells: {
    "One person's open shells": {
      shells: alone({}, room(20, 409, /20/, () => api('POST /shells'), () => page('/shell'))),
    },
    "A terminal's size": {
      'columns and rows': async () => {
        for (const [columns, rows] of [[1000, 300], [1001, 301], [10_000, 3000]]) {
          const viewer = await attach(await must('POST /shells', { columns, rows }), `columns=${columns}&rows=${rows}`);
          viewer.type('stty size\n');
          await viewer.sees(/300 1000/);
        }
      },
    },
    'Scrollback on the node; in the browser': {
      'on the node': async () => {
        const shell = await must('POST /shells');
        const first = await attach(shell);
        first.type(`yes ${'@'.repeat(78)} | head -c ${5 * MiB}; echo done$?\n`);
        await first.sees(/done0/);
        const kept = count(await (await attach(shell)).sees(/done0/), '@');
        // A quarter goes at a time.
        assert(kept > 0.7 * MiB && kept < 1.01 * MiB, `it kept ${kept} bytes`);
      },
    },
    'One WebSocket message': {
      'to a shell': async () => {
        const viewer = await running(`head -c ${MiB} | wc -c`);
        viewer.type(text(MiB));
        await viewer.sees(/1048576\n/);
        viewer.type(text(MiB + 1));
        await assert.rejects(viewer.sees(/never/));
        same(viewer.socket.closed, true);
      },
    },
    'Input that the shell has not read': {
      '32 MiB wait, and none is lost': async () => {
        const viewer = await running(`until [ -e go ]; do sleep 0.1; done; head -c ${32 * MiB} | wc -c`);
        for (let sent = 0; sent < 32 * MiB; sent += 256 * KiB) viewer.type(text(256 * KiB));
        await sleep(1000);
        assert(viewer.socket.writableLength > 0, 'the sender did not wait');
        portal.bash('touch go');
        await viewer.sees(/33554432\n/);
      },
    },
  },
  Launches: {
    "One person's launches that are not over": {
      launches: alone({ flags: ['--cores=1'] }, room(20, 409, /20/, () => api('POST /apps/web-server/launches', { values: { command: 'sleep 600' } }), () => pages('/apps', '/'))),
    },
  },
};
