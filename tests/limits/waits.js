// Who waits for whom, how many of them, and for how long.

import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import os from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, bearer, get, must, page, refused, send, taken } from './harness/client.js';
import { agentsPort, portal } from './harness/portal.js';
import { freePort, lab, listen, silentServer, whileFrozen } from './harness/servers.js';
import { alone, list, names, same } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const TURNS = Math.ceil(Math.min(os.availableParallelism(), 8) / 2);

/** Runs the program beside this process's servers. */
const command = (words, env = {}) => new Promise((resolve) => {
  const child = execFile(portal.binary, words, { env, cwd: portal.home }, (error, out, errors) => resolve({ status: error ? 'refused' : 200, text: out + errors }));
  portal.atStop(() => child.kill('SIGKILL'));
});

/** A request that holds its turn for as long as it may, since its body comes only at `end`. It is told to go on as its turn begins. */
function lingering() {
  const request = http.request(`${portal.url}/api/v1/settings`, { method: 'PATCH', agent: false, headers: { ...bearer(), expect: '100-continue' } });
  const it = { end: () => request.end('{}') };
  request.on('continue', () => (it.turnAt = Date.now())).on('error', (error) => (it.status = error.code));
  request.on('response', async (response) => Object.assign(it, { text: String(Buffer.concat(await response.toArray())), status: response.statusCode }));
  portal.atStop(() => request.destroy());
  return it;
}

async function manyLingering(times) {
  const requests = [];
  for (; requests.length < times; await sleep(50)) requests.push(...list(50, lingering));
  return requests;
}

/** An agent of root's. Gives its process, once it is connected. */
async function addNode(cluster, name, flags = []) {
  const { token } = await must(`POST /clusters/${cluster}/join-tokens`, { approved: true, roles: ['login'] });
  const [head, data] = [`127.0.0.1:${agentsPort()}`, `${process.env.NODEHOUSE_TEST_HOMES}/${name}`];
  fs.writeFileSync(`${portal.home}/agent.toml`, 'cgroups = false');
  portal.atStop(() => execFileSync('rm', ['-rf', data, `${data}.sock`]));
  const words = ['agent', '--config=agent.toml', `--name=${name}`, `--head=${head}`, `--data=${data}`, `--socket=${data}.sock`, ...flags];
  const agent = portal.spawn([portal.binary, ...words], { NODEHOUSE_JOIN: token });
  await eventually(`${name} to connect`, () => isServed(`${data}.sock`).catch(() => false));
  return Object.assign(agent, { socket: `${data}.sock` });
}

/** Makes so many calls through an agent's socket. Each connection stays open after its answer. */
function callsAs(account, path, times = 1) {
  process.seteuid(account);
  const sockets = list(times, () => net.connect(path).on('error', () => {}));
  process.seteuid(0);
  return Promise.all(sockets.map(async (socket) => {
    portal.atStop(() => socket.destroy());
    const agent = Object.assign(new http.Agent({ keepAlive: true }), { createConnection: () => socket });
    return { ...(await api('GET /me', '', { authorization: '' }, { agent })), socket };
  }));
}

async function isServed(path) {
  const [{ status, socket }] = await callsAs('user1', path);
  socket.destroy();
  return status === 200;
}

let relay;

/** PostgreSQL behind a relay, which passes nothing on while it `isCut`. */
async function postgres() {
  const port = await freePort();
  const url = lab('postgres-lab', port).TEST_POSTGRES;
  relay = net.createServer((head) => {
    const database = net.connect(port, '127.0.0.1');
    for (const [from, to] of [[head, database], [database, head]]) {
      from.setNoDelay().on('data', (bytes) => (relay.isCut ? (relay.stuck.push(head), from.pause()) : to.write(bytes)));
      from.on('error', () => {}).on('close', () => to.destroy());
    }
  });
  relay.stuck = [];
  return { config: `database.url = "${url.replace(`:${port}/`, `:${await listen(relay)}/`)}"` };
}

export default {
  Requests: {
    "A TLS handshake, a request's headers, or a pause within its body": {
      'silence, and half of a handshake': alone({}, async () => {
        const port = await freePort();
        command(['up', '--data=other', '--nodes=0', '--tls', `--listen=${port}`]);
        await eventually('it to serve HTTPS', () => fs.existsSync(`${portal.home}/other/env`));
        await Promise.all([[], [22, 3, 1, 2, 0, 1]].map((greeting) => takes(30, () => {
          const socket = net.connect(port, '127.0.0.1').resume();
          socket.write(Buffer.from(greeting));
          return once(socket, 'close');
        })));
      }),
    },
    "One person's requests": {
      'after a burst of 100, turns of 0.1 s': alone({}, async () => {
        const [began, requests] = [Date.now(), await manyLingering(400)];
        await eventually('200 to have had their turn', () => requests.filter((it) => it.turnAt).length >= 200);
        await sleep(1000);
        const times = requests.map((it) => it.turnAt).filter(Boolean).sort((a, b) => a - b);
        const seconds = (times.at(-1) - began) / 1000;
        assert(times[99] - began < 5000, `the burst took ${times[99] - began} ms`);
        assert(times.length <= 100 + 10 * (TURNS + 1) * seconds, `${times.length} went on in ${seconds} s`);
        assert(times.length >= 100 + 3 * TURNS * seconds, `only ${times.length} went on in ${seconds} s`);
      }),
    },
    "One person's requests that wait for a turn": {
      'of 8,000, while someone else is served': alone({}, async () => {
        await must('POST /users', { name: 'user2', password: 'Plain-Words-4711' });
        const signedIn = await send('POST /login', new URLSearchParams({ username: 'user2', password: 'Plain-Words-4711' }), { authorization: '' });
        const requests = await manyLingering(2000);
        await sleep(10_000);
        assert(requests.every((it) => it.status !== 429), 'one of the first 2,000 was refused');
        requests.push(...(await manyLingering(6000)));
        const waiting = () => requests.filter((it) => !it.turnAt && !it.status).length;
        await eventually('no more than 2,000 to wait', () => waiting() <= 2000);
        assert(waiting() > 1900, `only ${waiting()} wait`);
        refused(requests.find((it) => it.status === 429), 429, /2,?000 of your requests/);
        taken(await takes(0, () => api('GET /me', '', { authorization: '', cookie: signedIn.headers['set-cookie'][0].split(';')[0] }), 9));
        const waited = requests.filter((it) => !it.turnAt && !it.status);
        waited.forEach((it) => it.end());
        await eventually('all to be answered', () => waited.every((it) => it.status));
        waited.forEach(taken);
      }),
    },
    "Commands that talk to the head through one node's socket": {
      'of four accounts, and then of a fifth': alone({ flags: ['--nodes=0'] }, async () => {
        const { socket } = await addNode('default', 'login1', ['--allow-account=root', '--allow-account=daemon']);
        for (const account of ['user2', 'nobody', 'daemon']) {
          for (const answer of await callsAs(account, socket, 64)) refused(answer, 403, /No portal user/);
        }
        const open = await callsAs('user1', socket, 64);
        open.forEach(taken);
        for (const answer of await callsAs('root', socket, 50)) refused(answer, 429, /256 commands/);
        open[0].socket.destroy();
        await eventually('room again', () => isServed(socket));
      }),
    },
    'Nodes of `nodehouse up`': {
      'the most all come online': alone({ flags: ['--nodes=256', '--cores=1'], capMb: 1536 }, async () => {
        same((await all('…/nodes')).filter((it) => it.state === 'online').length, 256);
        await page('/nodes');
      }),
    },
    "The command line's wait for a connection, and for each part of an answer": {
      'from stand-ins that never shake hands, never answer, stop halfway, or are slow': alone({}, async () => {
        const ask = async (scheme, server) => command(['token', 'list'], { NODEHOUSE_URL: `${scheme}://127.0.0.1:${await listen(server)}`, NODEHOUSE_TOKEN: 'a' });
        const inParts = (parts) => http.createServer(async (_, response) => {
          for (const part of parts) await sleep(response.write(part) && part !== '}' ? 65_000 : 0);
          if (parts.at(-1) === '}') response.end();
        });
        const [unreached, unanswered, halfway, slowly] = await Promise.all([
          takes(15, () => ask('https', silentServer())),
          takes(120, () => ask('http', silentServer())),
          takes(120, () => ask('http', inParts(['{']))),
          takes(130, () => ask('http', inParts(['{', '"items": [], "next": null', '}']))),
        ]);
        refused(unreached, 'refused', /cannot reach .*timed out/);
        for (const answer of [unanswered, halfway]) refused(answer, 'refused', /no whole answer .*timed out/);
        taken(slowly);
      }),
    },
  },
  'Sign-in': {
    "Nodes asked for someone's account; their answer": {
      'of six in each of two clusters, one of which is then frozen': alone({
        flags: ['--nodes=6'],
        config: ['a', 'b'].map((name) => `[[cluster]]\nname = "${name}"\nkind = "builtin"\n`).join(''),
      }, async () => {
        const agents = {};
        for (const name of names(6, 'other')) agents[name] = await addNode('b', name);
        const foundOn = async () => (await get('/users/admin/diagnosis')).found_on;
        const asked = await foundOn();
        same(asked.map((name) => name[0]).join(''), 'nnnnoooo');
        assert.deepEqual(await whileFrozen(agents[asked.at(-1)].pid, () => takes(10, foundOn)), asked.slice(0, -1));
      }),
    },
    'A connection to the database': {
      'PostgreSQL behind a relay that falls silent': alone(postgres, async () => {
        relay.isCut = true;
        const [start, ...answers] = await Promise.all([
          takes(15, () => command(['up', '--data=other', '--config=head.toml', '--nodes=0', '--listen=0'])),
          ...list(100, () => takes(15, () => api('GET /users'))),
        ]);
        relay.isCut = false;
        relay.stuck.forEach((socket) => socket.destroy());
        await eventually('it to be served again', async () => (await api('POST /tokens', { name: 'a' })).status < 400);
        refused(start, 'refused', /database.url: it does not answer/);
        for (const answer of answers) refused(answer, 503, /database/);
      }),
    },
  },
};
