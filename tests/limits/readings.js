import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, get, pages, run, submit, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { agentsLog, nodeWhen, startAgent } from './harness/real-agent.js';
import { simulate } from './harness/simulated-agent.js';
import { MiB, alone, cut, edge, list, names, same, within } from './harness/trials.js';
import { eventually, since } from './harness/waiting.js';

const HEARTBEAT = 2;
const BRISK = { flags: ['--nodes=0'], config: `agents.unreachable_after = '${6 * HEARTBEAT}s'` };

function withGpus(name, gpus, startsAfter = 0) {
  const library = `${portal.home}/${name}.so`;
  execFileSync('cc', ['-shared', '-fPIC', '-o', library, new URL('harness/faulty-nvml.c', import.meta.url).pathname]);
  return startAgent(name, `nvml_library = '${library}'`, { variables: { GPUS: gpus, STARTS_AFTER: startsAfter } });
}

/** An agent that takes its settings goes on to miss its join token. */
function settingsOfAgent(settings) {
  portal.bash('cat >tried.toml', settings);
  const answer = portal.command(['agent', '--config=tried.toml', '--data=tried']);
  return /tried\.toml: /.test(answer.text) ? answer : (assert.match(answer.text, /join/), { ...answer, status: 200 });
}

const values = async (query) => (await get(`/charts?${query}`)).series[0].values;

/** How often the head stores each of so many nodes, whose load is another at each heartbeat. */
const stored = (nodes, turns) => alone(BRISK, async () => {
  const load = () => Math.round(Date.now() / 1000) % 100_000;
  await simulate(names(nodes), { prepare: (agent) => (agent.heartbeat = () => ({ reading: { load: load(), memory_used_mb: 1 }, usage: [] })) });
  portal.sql('CREATE TABLE writes (node); CREATE TRIGGER written AFTER UPDATE OF reading ON nodes BEGIN INSERT INTO writes VALUES (new.key); END');
  const began = Date.now();
  await sleep(24 * HEARTBEAT * 1000);
  const [{ writes, written }] = portal.sql('SELECT COUNT(*) AS writes, COUNT(DISTINCT node) AS written FROM writes');
  within((writes / since(began)) * HEARTBEAT, (0.7 * nodes) / turns, (1.3 * nodes) / turns, 'readings stored in a heartbeat');
  same(written, nodes);
  const age = (loads) => load() - Math.min(...loads);
  within(age((await get('/heat-map?metric=load')).clusters[0].values), 0, 3 * HEARTBEAT, "the age of the heat map's oldest load");
  within(age((await all('…/nodes')).map((it) => it.load)), (turns - 2) * HEARTBEAT, (2 * turns + 4) * HEARTBEAT, "the age of the list's oldest load");
  // A sample is the mean of all six heartbeats, and so has the time of their middle.
  const { times, series } = await get('/charts?node=n1&metrics=load&last=40s');
  for (const at of [1, 2]) within(series[0].values[at] - (times[at] % 100_000), 4, 8, "a point's load beyond its time");
});

export default {
  Jobs: {
    'Cores and GPUs that one node offers': {
      '65 GPUs of a stand-in': alone(BRISK, async () => {
        await withGpus('gpu1', 65);
        await nodeWhen('gpu1', (it) => it.gpu_devices.length);
        await edge(64, 422, /64/, (gpus) => submit({ gpus, held: true, script: 'true' }))();
        const { id } = await run({ gpus: 64, script: 'echo -n $CUDA_VISIBLE_DEVICES' });
        same(await get(`…/jobs/${id}/output`), String(list(64, (n) => `GPU-${n - 1}`)));
      }),
    },
  },
  'Charts and reports': {
    'GPUs of a node; its file systems that are watched': {
      'GPUs of a stand-in': alone(BRISK, cut(64, async (n) => {
        await withGpus(`n${n}`, n);
        const node = await nodeWhen(`n${n}`, (it) => it.gpu_readings.length);
        same(node.gpu_readings.length, node.gpu_devices.length);
        await pages(`…/nodes/n${n}`, '/nodes', '/metrics');
        return node.gpu_devices.length;
      })),
      'GPUs in the settings': edge(64, 'refused', /64 GPUs/, (n) => settingsOfAgent('[[gpu]]\n'.repeat(n))),
      'file systems, in a stand-in for the table of mounts': alone(BRISK, cut(32, async (n) => {
        portal.bash(`mkdir -p ${names(n, 'disk').join(' ')}; cat >mounts${n}`, list(n, (i) => `${i} 1 8:${i} / ${portal.home}/disk${i} rw - ext4 /dev/disk${i} rw\n`).join(''));
        await startAgent(`n${n}`, '', { before: `mount --bind mounts${n} /proc/$$/mountinfo` });
        const node = await nodeWhen(`n${n}`, (it) => it.disks.length);
        await pages(`…/nodes/n${n}`);
        return node.disks.length;
      })),
      'file systems in the settings': edge(32, 'refused', /32/, (n) => settingsOfAgent(`disks = ${JSON.stringify(names(n, '/disk'))}`)),
    },
    "NVIDIA's library at the agent's start; a reading": {
      'stand-ins that start after 110 s, and never': alone(BRISK, async () => {
        await Promise.all([withGpus('slow', 1, 110), withGpus('stuck', 1, 3600)]);
        const began = Date.now();
        same((await nodeWhen('slow', (it) => it.disks.length, 150)).gpu_devices.length, 1);
        same((await nodeWhen('stuck', (it) => it.disks.length, 60)).gpu_devices.length, 0);
        within(since(began), 119, 150, 'seconds until the agent went on');
        assert.match(agentsLog('stuck'), /library does not answer/);
      }),
      'a stand-in that hangs for a while': alone(BRISK, async () => {
        await withGpus('gpu1', 1);
        const gpu = async () => (await get('/heat-map?metric=gpu')).clusters[0].values[0];
        await eventually('a point', async () => (await api('GET /charts?node=gpu1&metrics=gpu&last=1m')).json.series?.[0].values.includes(73));
        portal.bash('touch hung');
        const began = Date.now();
        await eventually('the reading to go', async () => (await gpu()) === null);
        within(since(began), 6 * HEARTBEAT - 0.5, 9 * HEARTBEAT, 'seconds for which the last reading stood');
        await sleep(13 * HEARTBEAT * 1000);
        portal.bash('rm hung');
        await eventually('points on both sides of a gap', async () => /73,,+73/.test(await values('node=gpu1&metrics=gpu&last=5m')));
        assert.doesNotMatch(String(await values('node=gpu1&metrics=memory&last=5m')), /\d,,+\d/);
      }),
    },
    'Points of all jobs; jobs on one node whose memory is charted': {
      'a simulated agent, which tells of two jobs among made-up ones': alone(BRISK, async () => {
        const [agent] = await simulate(['n1']);
        const keys = [];
        agent.on('open', ({ key }) => keys.push(key));
        const ids = [taken(await submit({ script: 'true' })).id, taken(await submit({ script: 'true' })).id];
        await eventually('both jobs to start', () => keys.length === 2);
        const told = [...list(4095, (n) => 1e6 + n), ...keys, ...list(36_000, (n) => 2e6 + n)];
        agent.heartbeat = () => ({ reading: { memory_used_mb: 1 }, usage: told.map((key) => [key, { cpu_ms: 0, peak_memory_mb: 1, memory_mb: 1 }]) });
        await until(`/charts?job=${ids[0]}&metrics=memory_used`, (it) => it.series[0].values.includes(MiB));
        assert.deepEqual(new Set(await values(`job=${ids[1]}&metrics=memory_used`)), new Set([null]));
      }),
    },
    'Readings that the built-in scheduler stores with its nodes': {
      '199 simulated agents': stored(199, 1),
      '500 simulated agents': stored(500, 5),
      '1,500 simulated agents, each in every twelfth heartbeat': stored(1500, 12),
    },
  },
};
