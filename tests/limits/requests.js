import assert from 'node:assert/strict';
import { once } from 'node:events';
import http2 from 'node:http2';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { api, bearer, get, refused, send, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, edge, list, same, text } from './harness/trials.js';

async function connect(greeting) {
  const socket = net.connect(new URL(portal.url).port, '127.0.0.1').on('error', () => {});
  await once(socket, 'connect');
  socket.write(greeting);
  return socket;
}

async function withHttp2(use) {
  const session = http2.connect(portal.url);
  await once(session, 'remoteSettings');
  await use(session).finally(() => session.destroy());
}

const HEALTH = 'GET /healthz HTTP/1.1\r\nHost: portal\r\n';
const padded = (bytes) => send('GET /healthz', '', { padding: text(bytes) });

export default {
  Requests: {
    'Connections to the web listener': {
      'one more waits until another closes': alone({}, async () => {
        const open = [];
        try {
          // All within the 30 s after which a silent connection is closed.
          while (open.length < 10_000) {
            open.push(...(await Promise.all(list(100, () => connect(`${HEALTH}\r\n`)))));
            await Promise.all(open.slice(-100).map((socket) => once(socket, 'data')));
          }
          const answer = api('GET /healthz');
          same(await Promise.race([answer.then(() => 'an answer'), sleep(500, 'a wait')]), 'a wait');
          open.pop().destroy();
          taken(await answer);
        } finally {
          open.forEach((socket) => socket.destroy());
        }
      }),
    },
    'Requests at once on one HTTP/2 connection': {
      '1,000 are all answered': () => withHttp2(async (session) => {
        same(session.remoteSettings.maxConcurrentStreams, 100);
        const answers = await Promise.all(list(1000, () => once(session.request({ ':path': '/healthz' }).resume(), 'response')));
        assert(answers.every(([headers]) => headers[':status'] === 200));
      }),
    },
    "A request's headers": {
      'HTTP/1.1': async () => {
        taken(await padded(63 * KiB));
        for (const bytes of [128 * KiB, 640 * KiB]) same((await padded(bytes)).status, 431);
      },
      'what HTTP/2 announces': () => withHttp2(async (session) => same(session.remoteSettings.maxHeaderListSize, 64 * KiB)),
    },
    "A request's JSON or form": {
      JSON: edge(4 * MiB, 413, /4 MiB/, (n) => api('POST …/jobs/preview', '{"script": "true"}'.padEnd(n)), { far: 5 * MiB }),
      'a form': edge(4 * MiB, 413, /4 MiB/, (n) => send('POST /tokens', new URLSearchParams({ name: 'a', b: text(n - 9) })), { far: 5 * MiB }),
    },
    "A TLS handshake, a request's headers, or a pause within its body": {
      'silence, half of the headers, and half of a body': async () => {
        const halfBody = `POST /api/v1/tokens HTTP/1.1\r\nHost: portal\r\nAuthorization: ${bearer().authorization}\r\nContent-Length: 9\r\n\r\n{`;
        await Promise.all(['', HEALTH, halfBody].map(async (greeting) => {
          const [socket, began] = [await connect(greeting), Date.now()];
          await Promise.race([once(socket, 'data'), once(socket, 'close'), sleep(40_000)]);
          socket.destroy();
          assert(Math.abs(Date.now() - began - 31_000) < 2000, `it ended after ${Date.now() - began} ms`);
        }));
      },
    },
    "One person's requests": {
      'a burst of 1,000 is served': async () => (await Promise.all(list(1000, () => api('GET /me')))).forEach(taken),
    },
    'Items in a page of a list': {
      jobs: edge(1000, 422, /1,?000/, (n) => api(`GET …/jobs?limit=${n}`)),
      files: edge(1000, 422, /1,?000/, (n) => api(`GET /files?limit=${n}`)),
    },
    'Nodes of `nodehouse up`': {
      'only the refusal': async () => {
        for (const nodes of [257, 2560]) refused(portal.command(['up', '--data=other', '--listen=127.0.0.1:0', `--nodes=${nodes}`]), 'refused', /256/);
      },
    },
  },
  'On a node': {
    "Commands on the agent's socket at once": {
      'for an account': async () => {
        const call = () => api('GET /me', '', { authorization: '' }, { socketPath: portal.socket, agent: false });
        const open = await Promise.all(list(63, async () => net.connect(portal.socket).on('error', () => {})));
        await get('/me');
        assert.notEqual((await call()).status, 429);
        await sleep(200);
        open.push(net.connect(portal.socket).on('error', () => {}));
        const answer = await call();
        open.forEach((socket) => socket.destroy());
        refused(answer, 429, /Too many commands/);
      },
    },
    'Ids, names or accounts in one filter of jobs; namesakes that `singleton` waits for': Object.fromEntries(
      ['ids', 'names', 'accounts'].map((key) => [key, edge(1000, 422, /1,?000/, (n) => api(`GET …/jobs?${key}=${list(n, String)}`))]),
    ),
  },
};
