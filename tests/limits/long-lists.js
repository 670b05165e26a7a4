import assert from 'node:assert/strict';
import { api, ended, get, must, pages, send, submit, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { alone, count, cut, fill, same, slow } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const hpc = async (path) => taken(await send(`GET /hpc/${path}`, '', { accept: 'application/json' }));

const onDemandApps = (n) => alone({
  config: `ondemand.app_folders = ['${portal.home}/sys']`,
  prepare: `mkdir -p sys/ood{1..${n}}; for it in sys/*; do echo 'role: batch_connect' >$it/manifest.yml; done`,
}, async () => {
  same((await get('/apps')).items.filter((it) => it.name.startsWith('ood')).length, 500);
  await pages('/apps', '/apps/-/publications');
});

/** A login that fails so leaves new files private. */
const umaskAfter = (seconds, profile) => alone({ prepare: `echo 'umask 022; ${profile}' >.profile` }, async () => {
  await takes(seconds, () => must('POST /files', { path: 'new', kind: 'file' }), 9);
  same(portal.bash('stat -c %a new'), '600\n');
});

async function packingProblems(to) {
  let operation = await must('POST /files/operations', { action: 'pack', paths: ['wide'], to });
  await eventually('the packing to end', async () => (operation = await get(`/files/operations/${operation.id}`)).state !== 'running', 900);
  return operation.problems.join();
}

export default {
  'App forms, software and personal templates': {
    "Publications; Open OnDemand's apps": { '501 apps': onDemandApps(501), '5,000 apps': onDemandApps(5000) },
  },
  'HPC Pack': {
    '`rowsPerRead`; operations in a reply; jobs of one node in `nodeNames`': {
      operations: alone({}, async () => {
        await fill(1001, (n) => api('PATCH …/nodes/node1', { location: `rack ${n}` }));
        await cut(1000, async (n) => (await hpc(`cluster/operations?limit=${n}`)).length)();
      }),
      'nodeNames, with shares of the node that are written into the store': alone({}, async () => {
        await fill(1001, () => submit({ held: true, script: 'true' }));
        portal.sql("INSERT INTO allocations SELECT jobs.key, jobs.key, nodes.key, 1, 16, 0, 0, '' FROM jobs, nodes");
        same((await hpc('jobs?nodeNames=node1')).length, 1000);
      }),
    },
    'A message of a cancel or a finish': {
      'a finish': cut(128, async (n) => {
        const { id } = taken(await submit({ script: 'sleep 600' }));
        await until(`…/jobs/${id}`, (it) => it.state === 'running');
        taken(await send(`POST /hpc/jobs/${id}/finish`, `"${'~'.repeat(n)}"`, { 'content-type': 'application/json' }));
        await ended(`…/jobs/${id}`);
        return Math.max(...(await get(`…/jobs/${id}/history`)).items.map((it) => count(it.message, /[~…]/)));
      }),
    },
  },
  Files: {
    'Entries in a zip': {
      'slow: a folder and 499,999 files, and one more': slow(alone({}, async () => {
        portal.bash('mkdir wide; cd wide; seq 499999 | xargs touch');
        same(await packingProblems('fits.zip'), '');
        portal.bash('touch wide/more');
        assert.match(await packingProblems('over.zip'), /500,000 entries/);
        same(await packingProblems('over.tar'), '');
      })),
    },
    "The quota command, and each try at the login shell's umask": {
      'a login that hangs, tried twice': umaskAfter(10, 'sleep 600'),
      'a login that prints without end': umaskAfter(0, 'yes'),
    },
  },
};
