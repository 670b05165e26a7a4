import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, ended, get, must, page, pages, refused, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { frame, simulate } from './harness/simulated-agent.js';
import { KiB, MiB, NO_NODES, alone, count, edge, names, same } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

// A simulated agent runs no command, so nothing here can reboot a machine.
const REBOOTABLE = { facts: { can_reboot: true } };
const DONE = { Ok: null };
const orderAll = (order) => must('POST …/node-actions', { select: { all: true }, ...order });
const clusrun = (fields) => must('POST …/node-runs', { select: { all: true }, command: 'true', ...fields });

/** Answers as a worker whose script prints so many bytes, and succeeds. */
function succeed(stream, bytes = 0) {
  stream.write(frame(DONE));
  for (; bytes > 0; bytes -= 32 * KiB) stream.write(frame({ output: btoa('~'.repeat(Math.min(bytes, 32 * KiB))) }));
  stream.end(frame({ ended: { exited: 0 } }));
}

/** Of all the nodes only `limit` are asked, then one more for one that has answered, and in the end all. */
async function takeTurns(limit, agents, order, answer) {
  const asked = [];
  agents.forEach((agent) => agent.on('stream', (_, stream) => asked.push(stream)));
  const ordered = order();
  let answered = 0;
  for (const wanted of [limit, limit + 1]) {
    await eventually('the nodes to be asked', () => asked.length >= wanted);
    await sleep(3000);
    same(asked.length, wanted);
    answer(asked[answered++]);
  }
  await eventually('every node to answer', () => {
    while (answered < asked.length) answer(asked[answered++]);
    return answered === agents.length;
  });
  return ordered;
}

const printed = (field, limit) => async () => {
  for (const bytes of [limit, limit + 4 * KiB, 600 * MiB]) {
    await must('PUT /node-templates/a', { account: 'user1', [field]: `head -c ${bytes - 3} /dev/zero | tr '\\0' '~'; printf ~~@` });
    await must('POST …/nodes/node1/provision', { template: 'a' });
    same((await until('…/nodes/node1', (it) => !it.operation)).state, 'online');
    const log = await get('…/nodes/node1/provisioning-log');
    same(count(log, '~') + count(log, '@'), Math.min(bytes, limit + 2 * KiB));
    assert(log.includes('~@'), 'its end is missing');
    await page('…/nodes/node1');
  }
};

export default {
  Nodes: {
    'Groups of a node; groups that are made for a cluster; an hourly rate': {
      'decimals of a rate': async () => {
        for (const hourly_rate of [1.234567, 1.2345671]) {
          await must('PUT …/node-groups/a', { hourly_rate });
          same((await get('…/node-groups')).items.find((it) => it.name === 'a').hourly_rate, 1.234567);
        }
      },
    },
    'Nodes that are being provisioned, or told to reboot, at once': {
      'provisioning 600 simulated nodes': alone(NO_NODES, async () => {
        await must('PUT /node-templates/a', { provisioning_script: 'true' });
        await takeTurns(256, await simulate(names(600)), () => orderAll({ action: 'provision', template: 'a' }), (stream) => succeed(stream, 32 * KiB));
        await until('…/nodes?state=online&limit=1000', ({ items }) => items.length === 600);
        await page('/nodes');
      }),
      'rebooting 300 simulated nodes': alone(NO_NODES, async () => {
        await takeTurns(256, await simulate(names(300), REBOOTABLE), () => orderAll({ action: 'reboot' }), (stream) => stream.end(frame(DONE)));
        same((await all('…/nodes')).filter((it) => it.operation?.began_at).length, 300);
      }),
    },
    'Output of a provisioning script; of a health check': {
      'a provisioning script': alone({}, printed('provisioning_script', 256 * KiB)),
      'a health check': alone({}, printed('health_check', 64 * KiB)),
    },
    "A node's return from a reboot": {
      'simulated nodes, whose reboots are made 29½ minutes old': alone(NO_NODES, async () => {
        const prepare = (agent) => agent.on('stream', (_, stream) => stream.end(frame(DONE)));
        const [back, late] = await simulate(['back', 'late'], { ...REBOOTABLE, prepare });
        await orderAll({ action: 'reboot' });
        await until('…/nodes', ({ items }) => items.every((it) => it.operation.began_at));
        await sleep(1000);
        const comeBack = (agent) => ((agent.facts.boot_id = 'second'), agent.connect());
        const node = await takes(30, async () => {
          const began = new Date(Date.now() - 29.5 * 60_000).toISOString();
          await portal.restart(() => portal.sql(`UPDATE nodes SET operation = json_set(operation, '$.began_at', '${began}')`));
          await comeBack(back);
          await until('…/nodes/back', (it) => it.state === 'online');
          return until('…/nodes/late', (it) => !it.operation);
        }, 20);
        assert.match(node.reason, /not back from its reboot after 30 minutes/);
        await comeBack(late);
        await sleep(2000);
        const { state, reason } = await get('…/nodes/late');
        assert.deepEqual([state, reason], ['offline', node.reason]);
      }),
    },
    'Nodes in an import, and expected in a cluster; depth of XML': {
      depth: edge(32, 422, /32/, (n) => api('POST …/node-imports', `<Nodes><Node Name="n1">${'<a>'.repeat(n - 2)}${'</a>'.repeat(n - 2)}</Node></Nodes>`), { far: 500_000 }),
    },
    '`clusrun`: the command; its time; commands at once; nodes at once': {
      '1,100 simulated nodes': alone(NO_NODES, async () => {
        const { id } = await takeTurns(1024, await simulate(names(1100)), clusrun, succeed);
        same((await ended(`/node-runs/${id}`)).succeeded, 1100);
        await page(`/clusrun/${id}`);
      }),
    },
    '`clusrun`: output of a node; of a command': {
      'of a command on 63 simulated nodes and a real one': alone({}, async () => {
        await simulate(names(63), { prepare: (agent) => agent.on('stream', (_, stream) => succeed(stream, 512 * KiB)) });
        const { id } = await clusrun({ command: `head -c ${MiB} /dev/zero | tr '\\0' '~'` });
        same((await ended(`/node-runs/${id}`)).succeeded, 64);
        same(count((await all(`/node-runs/${id}/results`)).find((it) => it.nodes === 'node1').output, '~'), 514 * KiB);
        await page(`/clusrun/${id}`);
      }),
    },
    '`clusrun`: commands that are kept': {
      'their output, from simulated nodes': alone(NO_NODES, async () => {
        await simulate(names(16), { prepare: (agent) => agent.on('stream', (_, stream) => succeed(stream, MiB)) });
        const ids = [];
        while (ids.length < 7) ids.unshift((await ended(`/node-runs/${(await clusrun()).id}`)).id);
        assert.deepEqual((await get('/node-runs')).items.map((it) => it.id), ids.slice(0, 5));
        await pages('/clusrun', `/clusrun/${ids[0]}`);
      }),
    },
    '`hpcfile del` of one path': {
      'a folder that holds a hung mount': alone({ prepare: 'mkdir -p tree/mount' }, async () => {
        // FUSE with nobody serving it hangs as NFS does when its server has gone.
        const [point, server] = [`${portal.home}/tree/mount`, fs.openSync('/dev/fuse', 'r+')];
        const options = 'fd=3,rootmode=40755,user_id=0,group_id=0,allow_other';
        execFileSync('mount', ['-i', '-t', 'fuse', '-o', options, 'fuse', point], { stdio: ['ignore', 'ignore', 'pipe', server] });
        const unmount = () => spawnSync('umount', ['-clf', point]);
        portal.atStop(() => (unmount(), fs.closeSync(server)));
        refused(await takes(80, () => api('DELETE …/nodes/node1/files?path=tree&recursive=true')), 503, /goes on/);
        const [{ id, state }] = (await get('/files/operations')).items;
        same(state, 'running');
        unmount();
        await until(`/files/operations/${id}`, (it) => it.state !== 'running');
      }),
    },
  },
};
