import assert from 'node:assert/strict';
import { all, api, ended, get, must, page, pages, run, submit, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { simulate } from './harness/simulated-agent.js';
import { copyJob } from './harness/store.js';
import { DAY, NO_NODES, alone, fill, names, same } from './harness/trials.js';
import { eventually } from './harness/waiting.js';

const LATER = { starts_at: '2100-01-01T00:00:00Z', ends_at: '2100-01-02T00:00:00Z' };
const sleeper = async (fields) => taken(await submit({ script: 'sleep 600', ...fields })).id;
const cancel = async (id) => (await must(`POST …/jobs/${id}/cancel`), ended(`…/jobs/${id}`));

/** Its preparation fails on so many nodes, and then passes. */
const prepared = (failures) => run({
  tasks: [{ kind: 'node_prep', command: `echo >>tries${failures}; [ $(wc -l <tries${failures}) -gt ${failures} ]` }, { command: 'true' }],
});

/** Of 1,000 like jobs that wait, the first 100 are told the cause. */
async function toldOf(cause, fields) {
  await fill(1000, () => submit({ script: 'true', ...fields }));
  const wanted = '!'.repeat(100) + '.'.repeat(900);
  const mark = ({ reason }) => (cause.test(reason) ? '!' : /come first/.test(reason) ? '.' : '?');
  await eventually('100 jobs to be told, and 900 not', async () => (await all('…/jobs?state=queued&order=asc')).map(mark).join('') === wanted);
}

/** Whether the second of two waiting jobs goes before the first. The job that they wait for has then started too. */
async function overtakes(first, second) {
  const running = await sleeper({ time_limit_seconds: 600 });
  await until(`…/jobs/${running}`, (it) => it.state === 'running');
  // This one is next in line, which gives it a rank of its own.
  const ids = [await sleeper({ time_limit_seconds: 600, priority: 'highest' }), await sleeper(first), await sleeper(second)];
  const began = Date.now();
  const { position } = await until(`…/jobs/${ids[2]}`, (it) => it.position === 2 || (it.position && Date.now() - began > 12_000));
  for (const id of [...ids, running]) await cancel(id);
  return position === 2;
}

/** The first job is known as the 50,000th newest, when it has this effect, and no longer as the next. */
const remembered = (effect, fields, prepare) => alone({ flags: ['--cores=1'], config: "agents.unreachable_after = '12s'" }, async () => {
  await prepare?.();
  const { id } = await run({ script: 'true', ...fields });
  await portal.restart(() => copyJob(id, 49_999, { lower_owner: "'user2'", project: "''" }));
  same(await effect(), true);
  await portal.restart();
  same(await effect(), false);
  await portal.restart(() => copyJob(id, 450_000, { lower_owner: "'user2'", project: "''" }));
  await pages('/', '/jobs');
});

export default {
  Jobs: {
    "Starts of a service task; nodes on which a job's preparation may fail": {
      'the last 3 starts, after 999,997 that are written into the store': alone({ flags: ['--cores=1'] }, async () => {
        const { id } = taken(await submit({ held: true, tasks: [{ kind: 'service', command: 'echo >>starts' }] }));
        await portal.restart(() => portal.sql("UPDATE tasks SET counts = json_set(counts, '$.finished', 999997, '$.queued', 0), queued = ''"));
        await must(`POST …/jobs/${id}/release`);
        const job = await ended(`…/jobs/${id}`);
        same(job.subtasks.finished, 1e6);
        same(portal.bash('wc -l <starts'), '3\n');
        await page(`…/jobs/${id}`);
        assert.match(job.reason, /started 1,000,000 times/);
      }),
      nodes: alone({ flags: ['--nodes=12', '--cores=1'] }, async () => {
        same((await prepared(9)).state, 'finished');
        for (const failures of [10, 100]) {
          const { state, reason } = await prepared(failures);
          same(state, 'failed');
          assert.match(reason, /failed on 10 nodes/);
          same(portal.bash(`wc -l <tries${failures}`), '10\n');
        }
      }),
    },
    'Like jobs that are each told of the limit or reservation that they wait for': {
      'a limit': alone({}, async () => {
        await must('PUT …/policy', { user_limits: { running_jobs: 1 } });
        await sleeper();
        await toldOf(/would be too many/);
      }),
      'a reservation': alone({}, async () => {
        await must('PUT …/reservations/course', LATER);
        await toldOf(/course, has not begun/, { reservation: 'course' });
      }),
    },
    'Past jobs that fair share and run-time prediction know after a restart': {
      'fair share': remembered(() => overtakes({ project: 'used' }, { project: 'unused' }), { project: 'used', script: 'sleep 1' }, async () => {
        for (const name of ['used', 'unused']) await must(`PUT …/projects/${name}`, { members: { people: ['admin'] } });
        await must('PUT …/policy', { fair_share: true, order: 'arrival' });
      }),
      // A job without a limit is taken to last an hour, unless the user's last ones were short.
      prediction: remembered(async () => !(await overtakes({}, { time_limit_seconds: 60 }))),
    },
    "Failed runs and lost nodes in a job's history": {
      'lost nodes, of simulated agents': alone(NO_NODES, async () => {
        await simulate(names(30), { facts: { cores: 1 } });
        const { id } = taken(await submit({ tasks: [{ command: 'true', sweep: { start: 1, end: 30 } }] }));
        await until(`…/jobs/${id}`, (it) => it.cores_in_use === 30);
        await fill(30, (n) => api(`POST …/nodes/n${n}/offline`, { force: true }));
        same((await all(`…/jobs/${id}/history`)).filter((it) => it.kind === 'node_lost').length, 20);
      }),
    },
  },
  Policy: {
    "Jobs listed as in a reservation's way": {
      'jobs on simulated agents': alone(NO_NODES, async () => {
        await simulate(names(3), { facts: { cores: 1024, memory_mb: 1 << 20 } });
        let running = 0;
        for (const wanted of [1000, 1001, 3000]) {
          await fill(wanted - running, () => submit({ script: 'true', time_limit_seconds: DAY }));
          running = wanted;
          await until('…/overview', (it) => it.running_jobs === wanted);
          await must('PUT …/reservations/soon', { starts_at: new Date(Date.now() + 3_600_000), ends_at: LATER.starts_at });
          same((await get('…/reservations/soon/overlaps')).items.length, 1000);
          assert.match(await page('/policy/reservations'), /and 990 more/);
          await must('DELETE …/reservations/soon');
        }
      }),
    },
  },
};
