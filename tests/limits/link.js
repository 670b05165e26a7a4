import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { api, ended, get, must, page, refused, run, send, taken } from './harness/client.js';
import { agentsPort, portal } from './harness/portal.js';
import { addAgent } from './harness/real-agent.js';
import { dial, frame, join, simulate } from './harness/simulated-agent.js';
import { KiB, MiB, NO_NODES, alone, list, names, same, text } from './harness/trials.js';
import { eventually, stillWaits, takes } from './harness/waiting.js';

const BEAT = { heartbeat: { reading: {}, usage: [] } };
const clusrun = (command = 'true') => must('POST …/node-runs', { select: { all: true }, command });
const closed = (socket) => new Promise((resolve) => socket.on('close', resolve).resume());

async function silent() {
  const socket = net.connect(agentsPort(), '127.0.0.1').on('error', () => {});
  portal.atStop(() => socket.destroy());
  await once(socket, 'connect');
  return socket;
}

/** Whether the link outlasts `act`. The head answers a report on an unknown allocation after all that came before it. */
function outlasts(agent, act) {
  return new Promise((resolve, reject) => {
    agent.once('parted', () => resolve(false)).once('forget', () => resolve(true));
    act(() => agent.tell({ report: { allocation: 1, from: 0, to: 0, records: [] } })).catch(reject);
  });
}

/** The cookie of a new administrator, since one person's requests would take turns. */
async function administrator(username) {
  const password = 'Plain-Words-4711';
  await must('POST /users', { name: username, password, local: true, roles: ['admin'] });
  const { headers } = await send('POST /login', new URLSearchParams({ username, password }), { authorization: '' });
  return { authorization: '', cookie: headers['set-cookie'][0].split(';')[0] };
}

function connectionsOfAgents() {
  const port = agentsPort().toString(16).toUpperCase().padStart(4, 0);
  return fs.readFileSync('/proc/net/tcp', 'utf8').match(new RegExp(`: \\w+:${port} \\w+:\\w+ 01 `, 'g')).length;
}

/** A form carries a control character in one byte, and JSON in six. */
function submitVariables(bytes) {
  const variables = list(Math.ceil(bytes / 6 / 10_000), (n) => `A${n}=${'\x01'.repeat(10_000)}`).join('%0A');
  const form = `cluster=main&tasks[0].kind=command&tasks[0].command=true&env=${variables}`;
  return send('POST /jobs/new', form, { 'content-type': 'application/x-www-form-urlencoded' });
}

export default {
  Jobs: {
    "A job's whole description, as JSON": {
      'the largest fits a message on the link': alone({}, async () => {
        taken(await submitVariables(6 * MiB - 64 * KiB));
        for (const bytes of [6 * MiB, 20 * MiB]) refused(await submitVariables(bytes), 422, /6 MiB/);
        // Variables of that size are more than the kernel lets a program start with.
        await ended('…/jobs/1');
        same((await run({ script: 'true' })).state, 'finished');
      }),
    },
  },
  Nodes: {
    "Connections to the agents' port that have not shown whose they are": {
      'one more waits until another closes, and agents work on': alone({}, async () => {
        const strangers = await Promise.all(list(511, silent));
        await takes(0, () => dial('join'), 5);
        const next = dial('join');
        await stillWaits(next);
        strangers.pop().destroy();
        await takes(0, () => next, 3);
        await Promise.all(list(100, silent));
        same((await run({ script: 'true' })).state, 'finished');
      }),
      'silence before the handshake, and after it on each lane': alone(NO_NODES, async () => {
        const [{ identity }] = await simulate(['n1']);
        const sockets = await Promise.all([silent(), dial('join'), dial('control', identity)]);
        await Promise.all(sockets.map((socket) => takes(10, () => closed(socket))));
      }),
    },
    'A message on the link; commands waiting for one agent': {
      'a message of simulated agents, ten at once': alone(NO_NODES, async () => {
        const agents = await simulate(names(10));
        for (const size of [8 * MiB, 8 * MiB + 1, 80 * MiB]) {
          const message = frame(BEAT, size);
          await Promise.all(agents.slice(0, size > 9 * MiB ? 1 : 10).map(async (agent) => {
            const isUp = await outlasts(agent, async (ask) => (agent.control.write(message), ask()));
            same(isUp, size === 8 * MiB);
            if (!isUp) await agent.connect();
          }));
        }
      }),
      'commands for a simulated agent that reads none': alone(NO_NODES, async () => {
        const [agent] = await simulate(['n1']);
        // The head answers each heartbeat, and takes a few answers out of the queue before it finds the way shut.
        const flood = (count) => outlasts(agent, async (ask) => {
          const { session } = agent.control;
          await new Promise((resolve) => session.settings({ initialWindowSize: 0 }, resolve));
          agent.control.write(Buffer.concat(Array(count).fill(frame(BEAT))));
          agent.tell({ unfit: { why: 'All is heard.' } });
          await eventually('the link to end', async () => session.destroyed || (await get('…/nodes/n1')).state !== 'online');
          if (session.destroyed) return;
          await must('POST …/nodes/n1/online');
          session.settings({ initialWindowSize: MiB });
          ask();
        });
        same(await flood(65_500), true);
        same(await flood(66_000), false);
        await agent.connect();
      }),
    },
    'Streams on one lane of the link': {
      'the control lane, of a simulated agent that takes one more': alone(NO_NODES, async () => {
        const [agent] = await simulate(['n1']);
        await new Promise((resolve) => agent.control.session.settings({ maxConcurrentStreams: 2 }, resolve));
        const [[, stream]] = await Promise.all([once(agent, 'stream'), clusrun()]);
        const { id } = await takes(10, async () => ended(`/node-runs/${(await clusrun()).id}`));
        assert.match((await get(`/node-runs/${id}/results`)).items[0].problem, /did not answer/);
        const next = once(agent, 'stream');
        await clusrun();
        await stillWaits(next);
        stream.close();
        await next;
      }),
      'the bulk lane, of an agent whose look-ups hang': alone(NO_NODES, async () => {
        const [people, agent] = [await Promise.all(names(20, 'user').map(administrator)), await addAgent('n1')];
        agent.stall();
        const ask = (person) => api('GET …/nodes/n1/files?root=true&path=/', '', person, { agent: false });
        const waiting = people.flatMap((person) => list(100, () => ask(person)));
        await stillWaits(Promise.race(waiting), 25);
        same(connectionsOfAgents(), 2);
        waiting.push(ask());
        await takes(10, () => eventually('three connections', () => connectionsOfAgents() === 3));
        for (const answer of await Promise.all(waiting)) assert.match(answer.text, /did not answer: timed out|no answer came in time/);
        await eventually('two connections', () => connectionsOfAgents() === 2, 20);
      }),
      'one that has failed costs no other, on an agent that was frozen': alone(NO_NODES, async () => {
        const { pid } = await addAgent('n1');
        const { id } = await clusrun('touch begun; until [ -e go ]; do sleep 0.1; done');
        await eventually('the command to begin', () => fs.existsSync(`${portal.home}/begun`));
        process.kill(pid, 'SIGSTOP');
        same((await takes(10, async () => ended(`/node-runs/${(await clusrun()).id}`))).failed, 1);
        process.kill(pid, 'SIGCONT');
        await sleep(1000);
        portal.bash('touch go');
        await ended(`/node-runs/${id}`);
        same((await get(`/node-runs/${id}/results`)).items[0].problem, '');
      }),
    },
    "A worker's answer": {
      'of simulated agents: after 55 s, and never': alone(NO_NODES, async () => {
        const [slow] = await simulate(['slow', 'silent']);
        const missing = frame({ Err: { kind: 'not_found', message: 'It is not there.' } });
        slow.on('stream', (_, stream) => setTimeout(() => stream.end(missing), 55_000));
        const ask = (node, seconds) => takes(seconds, () => api(`GET …/nodes/${node}/files?path=/`));
        const [late, none] = await Promise.all([ask('slow', 55), ask('silent', 60)]);
        refused(late, 404, /not there/);
        refused(none, 503, /silent did not answer/);
      }),
    },
    'Refused agents that are remembered': {
      'with a token that the head does not know': alone(NO_NODES, async () => {
        const turnedAway = [];
        for (const count of [20, 21, 200]) {
          while (turnedAway.length < count) {
            turnedAway.unshift(`n${turnedAway.length}`);
            assert.match((await join(turnedAway[0], text(43))).refused.why, /join token/);
          }
          assert.deepEqual((await get('/join-failures')).items.map((it) => it.name), turnedAway.slice(0, 20));
        }
        await page('/nodes');
      }),
    },
  },
};
