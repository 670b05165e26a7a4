// Pools and their providers. Oracle is a stand-in on loopback.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import http from 'node:http';
import { Readable, pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, get, must, page, pages, submit, taken, until } from './harness/client.js';
import { setClockAhead, withClock } from './harness/clock.js';
import { portal } from './harness/portal.js';
import { listen } from './harness/servers.js';
import { DAY, MiB, alone, edge, fill, list, names, same, text } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const POOL = '/pools/burst';
const pool = (provider, { max = 2, cores = 1, poll = '1s' }) =>
  `[[pool]]\nname = "burst"\nprovider = "${provider}"\nmax = ${max}\ncores = ${cores}\nmemory_mb = 100000\npoll_interval = "${poll}"\n[pool.${provider}]\n`;

/** Its programs do nothing, unless their script is given. */
const programs = ({ create = '', list = '', settings = '', flags = ['--nodes=0'], ...size }) => ({
  flags,
  config: `${pool('command', size)}create = "create"\nlist = "list"\ndelete = "delete"\n${settings}`,
  prepare: Object.entries({ create, list, delete: '' }).map(([name, script]) => `install /dev/stdin ${name} <<'END'\n#!/bin/sh\ncd\n${script}\nEND\n`).join(''),
});

const byHand = () => must(`PUT ${POOL}/settings`, { autoscale: false });
const grow = async () => `${POOL}/operations/${(await byHand(), await must(`POST ${POOL}/resize`, { size: 1 })).operation.id}`;
const hasEnded = (it) => it.ended_at;

function isFault({ fault }, kind, cause) {
  assert(fault?.kind === kind && cause.test(fault.detail), `wanted ${kind} ${cause}, got ${JSON.stringify(fault)}`);
}

const SLEEPER = 'sleep 7200 & echo $! >pid; wait';
const isSleeping = () => /\(sleep\) S/.test(portal.bash('cat /proc/$(cat pid)/stat 2>&1 || true'));

/** Has `list` print this, and gives the pool after two such listings. */
async function listed(output) {
  portal.bash('cat >next; mv next output; : >listings', output);
  await eventually('the pool to be listed again', () => fs.statSync(`${portal.home}/listings`).size > 2);
  return get(POOL);
}
const LISTER = programs({ list: 'echo >>listings; test ! -e output || cat output', poll: '100ms' });

/** It must also stay there. */
async function demandIs(nodes) {
  await until(POOL, (it) => it.demand === nodes);
  await sleep(12_000);
  same((await get(POOL)).demand, nodes);
}

let requests;

/** `answer` is given each request for the instance pool's instances, and the number of its page. */
const oracle = (answer) => async () => {
  requests = [];
  const port = await listen(http.createServer((request, response) => {
    const url = new URL(request.url, 'http://127.0.0.1');
    const isList = url.pathname.endsWith('/instances');
    requests.push({ isList, at: Date.now() });
    if (isList) return answer(response, Number(url.searchParams.get('page') ?? 1));
    response.end(JSON.stringify({ size: 0, lifecycleState: 'RUNNING', compartmentId: 'ocid1.compartment.oc1..a' }));
  }));
  return {
    flags: ['--nodes=0'],
    prepare: 'openssl genrsa -out key.pem 2048',
    config: `${pool('oci', {})}endpoint = "http://127.0.0.1:${port}"
      instance_pool = "ocid1.instancepool.oc1..a"
      api_key = { tenancy = "ocid1.tenancy.oc1..a", user = "ocid1.user.oc1..a", fingerprint = "00", key_file = "key.pem" }`,
  };
};
const instances = (pages, items) => oracle((response, n) => response.writeHead(200, n < pages ? { 'opc-next-page': n + 1 } : {}).end(JSON.stringify(items)));

/** Waits until the pool tries again, and gives how many requests its first try made for the list. */
async function firstTry() {
  const nextTry = () => requests.findIndex((it, index) => index > 0 && !it.isList);
  await eventually('the pool to try again', () => nextTry() > 0);
  return nextTry() - 1;
}

export default {
  Pools: {
    'A schedule; each time among the settings': {
      'the other times': alone(programs({}), async () => {
        for (const name of ['delay', 'backoff', 'join']) await edge(7 * DAY, 422, /a week/, (n) => api(`PUT ${POOL}/settings`, { [`${name}_seconds`]: n }))();
      }),
    },
    'Waiting jobs that ask for nodes at once': {
      'ten to a node, behind a job that holds the one core': alone(programs({ max: 1000, cores: 10, flags: ['--cores=1'] }), async () => {
        await byHand();
        const job = (fields) => submit({ script: 'sleep 3600', ...fields });
        const { id } = taken(await job());
        await fill(5000, () => job());
        await fill(10, () => job({ exclusive: true }));
        await demandIs(500);
        await must(`POST …/jobs/${id}/cancel`, {});
        await demandIs(501);
        await pages(POOL, '/jobs');
      }),
      'five to a node, that no present node could hold': alone(programs({ max: 1000, cores: 10, flags: ['--cores=1'] }), async () => {
        await byHand();
        await fill(5100, () => submit({ script: 'true', cores: 2 }));
        await demandIs(1000);
      }),
    },
    "Demand that is counted above a pool's `max`": {
      'of a pool of two': alone(programs({}), async () => {
        await byHand();
        for (const [more, demand] of [[1001, 1001], [1, 1002], [1_000_000, 1002]]) {
          taken(await submit({ tasks: [{ command: 'true', sweep: { start: 1, end: more } }] }));
          await demandIs(demand);
        }
        const peak = (chart) => Math.max(...chart.series.find((it) => it.metric === 'pool_demand').values);
        same(peak(await until('/charts?pool=burst&last=5m', (chart) => peak(chart) >= 1002)), 1002);
        await page(POOL);
      }),
    },
    'A program of the provider `command`: its time; its output': {
      'its time': alone(programs({ create: SLEEPER, settings: 'time_limit = "5s"' }), async () => {
        isFault(await takes(5, async () => until(await grow(), hasEnded)), 'refused', /killed after 5s/);
        assert(!isSleeping(), 'its child lives on');
      }),
      'its time by default': alone(withClock(programs({ create: SLEEPER })), async () => {
        const operation = await grow();
        await eventually('it to run', isSleeping);
        await setClockAhead(570);
        assert(isSleeping(), 'it was killed early');
        await setClockAhead(600);
        isFault(await until(operation, hasEnded), 'refused', /killed after 600s/);
      }),
      'its output': alone(LISTER, async () => {
        assert.deepEqual((await listed('n1'.padStart(4 * MiB))).strangers, ['n1']);
        for (const bytes of [4 * MiB + 1, 40 * MiB]) isFault(await listed('n1'.padStart(bytes)), 'refused', /4 MiB/);
      }),
      'the machines in its output': alone(LISTER, async () => {
        same((await listed(names(20_000).join('\n'))).strangers.length, 20_000);
        await page(POOL);
        for (const machines of [20_001, 500_000]) isFault(await listed(names(machines).join('\n')), 'refused', /20,000/);
      }),
      'one that never stops printing does not fill the disk': alone(programs({
        create: 'while sleep 0.1; do head -c 1M /dev/zero >&2; done',
        settings: 'time_limit = "30s"',
      }), async () => isFault(await until(await grow(), hasEnded), 'refused', /4 MiB/)),
    },
    'A request to Oracle: its time; attempts; pages of a list': {
      'its time, with an answer that stops halfway': alone(oracle((response) => response.write('[')), async () => {
        await eventually('it to be repeated', () => requests.length > 2);
        const seconds = (requests[2].at - requests[1].at) / 1000;
        assert(seconds > 59 && seconds < 70, `it was repeated after ${seconds} s`);
      }),
      attempts: alone(oracle((response) => response.writeHead(503).end()), async () => {
        same(await firstTry(), 4);
        isFault(await get(POOL), 'unavailable', /503/);
      }),
      'the most pages': alone(instances(1000, []), async () => assert.deepEqual([await firstTry(), (await get(POOL)).fault], [1000, null])),
      'pages without end': alone(instances(Infinity, []), async () => {
        same(await firstTry(), 1000);
        isFault(await get(POOL), 'unavailable', /no list that ends/);
      }),
      'the most items, in answers of the largest size': alone(oracle((response, n) => {
        response.writeHead(200, n < 20 ? { 'opc-next-page': n + 1 } : {}).end(JSON.stringify(list(1000, () => ({ state: 'Terminated' }))).padEnd(4 * MiB));
      }), async () => assert.deepEqual([await firstTry(), (await get(POOL)).fault], [20, null])),
      'full pages without end': alone(instances(Infinity, list(1000, (n) => ({ id: `ocid1.instance.oc1..${n}`, displayName: text(100), state: 'Running' }))), async () => {
        same(await firstTry(), 21);
        isFault(await get(POOL), 'unavailable', /lists more than 20000 items/);
      }),
      'an answer of 10 GB': alone(oracle((response) => pipeline(Readable.from(Array(10_000).fill(text(MiB))), response, () => {})), async () => {
        isFault(await until(POOL, (it) => it.fault), 'unavailable', /4 MiB/);
      }),
    },
    'Operations and the log': {
      'ten thousand operations with ten lines each, half of them older by an hour': alone(withClock(programs({ create: 'exit 10' })), async () => {
        await until(await grow(), hasEnded);
        const at = `${Date.now() - 92 * DAY * 1000} + IIF(value <= 5001, -1800000, 1800000)`;
        portal.sql(`
          INSERT INTO pool_operations SELECT pool, value, ${at}, json_set(json, '$.id', value) FROM pool_operations, generate_series(2, 10001);
          INSERT INTO pool_log (pool, operation, at, severity, message)
            SELECT pool, o.id, ended_at, 'info', 'Old.' FROM pool_operations o, generate_series(1, 10) WHERE o.id > 1`);
        await pages(POOL, '/pools');
        await setClockAhead(60);
        await eventually('the older to be dropped', async () => (await api(`GET ${POOL}/operations/5001`)).status === 404);
        same((await all(`${POOL}/operations`)).length, 5001);
        same((await all(`${POOL}/log`)).filter((it) => it.message === 'Old.').length, 50_000);
      }),
    },
  },
};
