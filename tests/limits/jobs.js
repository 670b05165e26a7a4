import assert from 'node:assert/strict';
import { all, api, get, must, page, pages, refused, run, send, submit, taken, until } from './harness/client.js';
import { DAY, KiB, MiB, NO_NODES, alone, count, cut, edge, fill, list, names, room, same, slow, table, text } from './harness/trials.js';

const job = (fields) => submit({ held: true, tasks: [{ command: 'true' }], ...fields });
const task = (fields) => job({ tasks: [{ command: 'true', ...fields }] });
const sweep = (end) => ({ command: 'true', sweep: { start: 1, end } });
const comment = (bytes) => `#${text(bytes - 2)}\n`;

/** Fetches all that shows a job, and gives its description. */
async function shown({ id }) {
  await pages(`…/jobs/${id}`, '/jobs', '/', `/jobs/new?cluster=main&clone=${id}`);
  await Promise.all([`…/jobs/${id}/tasks`, `…/jobs/${id}/tasks/1/map`, `…/outlines?ids=${id}`].map(get));
  return get(`…/jobs/${id}/spec`);
}
const whole = (size) => async (accepted, limit) => same(size(await shown(accepted)), limit);
const runs = async (accepted, limit) => (await shown(accepted), same(accepted.subtasks.queued, limit));

/** The output of a job's first run, which writes so many bytes. Its other runs wait for good. */
async function kept(bytes, others) {
  const tasks = [{ command: `head -c ${bytes - 3} /dev/zero | tr '\\0' x; printf end` }];
  if (others) tasks.push({ name: 'gate', command: 'sleep 600' }, { ...sweep(others - 1), depends_on: ['gate'] });
  const { id } = taken(await submit({ tasks }));
  await until(`…/jobs/${id}/tasks/1`, (it) => it.state === 'finished');
  const output = await get(`…/jobs/${id}/output`);
  await page(`…/jobs/${id}`);
  await api(`POST …/jobs/${id}/cancel`);
  assert(output.endsWith('xend'), 'its end is missing');
  return output.length;
}

/** Such jobs are refused before they have taken much more memory than the limit. */
const heavy = (fields) => slow(alone({ capMb: 1536 }, async () => {
  let answer;
  do answer = await job(fields);
  while (answer.status === 201);
  refused(answer, 409, /1 GB/);
}));

const offersTheMost = () => edge(1024, 422, /1,?024/, (n) => job({ cores: n }), { check: () => pages('/nodes', '…/nodes/node1', '/nodes/heat-map') });

export default {
  Jobs: {
    'Tasks in a job; steps in a sweep; runs in a job': {
      tasks: edge(1000, 422, /1,?000 tasks/, (n) => job({ tasks: list(n, () => ({ command: 'true' })) }), { check: whole((it) => it.tasks.length) }),
      steps: edge(1e6, 422, /1,000,000/, (n) => job({ tasks: [sweep(n)] }), { check: runs }),
      runs: edge(1e7, 422, /10,000,000 runs/, (n) => job({ tasks: list(Math.ceil(n / 1e6), (i) => sweep(Math.min(1e6, n - (i - 1) * 1e6))) }), { check: runs }),
      'a chain of 1,000 tasks runs': async () => {
        const done = await run({ tasks: list(1000, (n) => ({ name: `t${n}`, command: 'true', depends_on: n > 1 ? [`t${n - 1}`] : [] })) });
        same(done.subtasks.finished, 1000);
        await shown(done);
      },
      '1,000 tasks, of which each half waits for all of the other': async () => {
        const tasks = list(1000, (n) => ({ name: `t${n}`, command: 'true', depends_on: n > 500 ? names(500, 't') : [] }));
        await shown(taken(await job({ tasks })));
      },
    },
    'A command or a variable; a script; a path': {
      'a command': edge(100 * KiB, 422, /102,400/, (n) => task({ command: text(n) }), { check: whole((it) => it.tasks[0].command.length) }),
      'a variable': edge(100 * KiB, 422, /102,400/, (n) => job({ env: { A: text(n) } }), { check: whole((it) => it.env.A.length) }),
      'a script': edge(MiB, 422, /1,048,576/, (n) => job({ tasks: [{ script: comment(n) }] }), { far: 3 * MiB, check: whole((it) => it.tasks[0].script.length) }),
      'a path': edge(4095, 422, /4,095/, (n) => job({ stdout: text(n) }), { check: whole((it) => it.stdout.length) }),
      'the largest of each runs': async () => {
        const echo = 'echo ${#A}';
        const tasks = [{ command: `${echo} #`.padEnd(100 * KiB, 'x') }, { script: comment(MiB - echo.length - 1) + echo }];
        const { id } = await run({ env: { A: text(100 * KiB) }, tasks });
        for (const number of [1, 2]) same(await get(`…/jobs/${id}/output?task=${number}`), '102400\n');
      },
    },
    'A name, a project, a reason or an idempotency key': {
      'a name': edge(128, 422, /128/, (n) => job({ name: 'é'.repeat(n) }), { check: whole((it) => it.name.length) }),
      'a project': edge(128, 422, /128/, (n) => job({ project: text(n) }), { check: whole((it) => it.project.length) }),
      'a reason': alone({}, edge(128, 422, /128/, (n) => api('POST …/nodes/node1/offline', { reason: text(n) }))),
      'a key': edge(128, 422, /128/, (n) => api('POST …/jobs', { script: 'true' }, { 'idempotency-key': text(n) })),
    },
    'Memory for a run; a time limit': {
      memory: alone(NO_NODES, async () => {
        await edge(2 ** 30, 422, /16 MB and (1 PB|1024 TB)/, (n) => job({ memory_mb: n }), { check: whole((it) => it.memory_mb) })();
        taken(await job({ memory_mb: 16 }));
        refused(await job({ memory_mb: 15 }), 422, /16 MB/);
      }),
      time: edge(3660 * DAY, 422, /ten years/, (n) => job({ time_limit_seconds: n }), { check: whole((it) => it.time_limit_seconds) }),
    },
    "One person's jobs that have not ended, in a built-in cluster": {
      'slow: 100,000 jobs, under a cap of 1 GB': slow(alone({ capMb: 1024 }, room(100_000, 409, /100,000 jobs/, () => job(), () => pages('/', '/jobs')))),
      'slow: scripts of 1 MiB, under a cap of 1.5 GB': heavy({ tasks: [{ script: comment(MiB) }] }),
      'slow: host lists of 20,000, under a cap of 1.5 GB': heavy({ excluded_nodes: 'n[1-20000]' }),
    },
    'Units of a job or a run; nodes that a task requires; names in a host list': {
      'units of a job': edge(1e7, 422, /10,000,000/, (n) => job({ max_units: n }), { check: shown }),
      'units of a run': edge(1e7, 422, /10,000,000/, (n) => task({ max_units: n }), { check: shown }),
      'required nodes': alone(NO_NODES, edge(1000, 422, /1,000 nodes/, (n) => task({ required_nodes: `n[1-${n}]` }), { check: shown })),
      'a host list': edge(20_000, 422, /20,?000/, (n) => job({ excluded_nodes: `n[1-${n}]` }), { far: 1e9, check: shown }),
      '1,000 tasks that each require 1,000 nodes': alone(NO_NODES, async () => {
        await shown(taken(await job({ tasks: list(1000, () => ({ command: 'true', required_nodes: 'n[1-1000]' })) })));
      }),
    },
    "Retries of a run; jobs that one waits for; a job's licences, node groups or properties": {
      retries: edge(100, 422, /100 times/, (n) => submit({ script: 'false', retries: n }), {
        check: async ({ id }) => {
          await until(`…/jobs/${id}`, (it) => it.state === 'failed');
          same((await all(`…/jobs/${id}/tasks/1/attempts`)).length, 101);
        },
      }),
      'jobs that one waits for': async () => {
        const ids = (await fill(1000, () => job())).map((it) => it.id);
        const waiting = (n) => job({ depends_on: list(n, (i) => ({ job: ids[i % 1000] })) });
        await edge(1000, 422, /limit is 1,?000/, waiting, { check: whole((it) => it.depends_on.length) })();
      },
      licences: async () => {
        await must('PUT …/policy', { licenses: table(1000, 1) });
        await edge(100, 422, /limit is 100/, (n) => job({ licenses: table(n, 1) }), { check: shown })();
      },
      'node groups': alone(NO_NODES, edge(100, 422, /limit is 100/, (n) => job({ node_groups: names(n) }), { check: shown })),
      properties: edge(100, 422, /limit is 100/, (n) => job({ properties: table(n, text(4096)) }), { far: 500, check: shown }),
    },
    'Cores and GPUs that one node offers': {
      '1,024 cores': alone({ flags: ['--cores=1024'] }, offersTheMost()),
      '1,025 cores': alone({ flags: ['--cores=1025'] }, offersTheMost()),
    },
    'Waiting jobs with a position and an expected start': {
      'a queue of 10,000': alone({ flags: ['--cores=1'] }, async () => {
        await fill(10_001, () => submit({ script: 'sleep 600', time_limit_seconds: 600 }));
        await until('…/jobs/201', (it) => it.position === 200);
        const jobs = await all('…/jobs?state=queued');
        same(jobs.length, 10_000);
        same(jobs.filter((it) => it.position).length, 200);
        same((await get('…/jobs/10001/position')).jobs_ahead, 9999);
        await pages('/', '/jobs', '/jobs?sort=name', '…/jobs/10001', '/find?anything=script', '/reports', '/logs');
      }),
    },
    'Kept output of a run': {
      'a single run': cut(2 * MiB, (n) => kept(n, 0), 100 * MiB),
      'one of 1,024 runs': cut(256 * KiB, (n) => kept(n, 1023)),
      'one of 1,000,000 runs': cut(KiB, (n) => kept(n, 999_999)),
    },
    'Error output kept with a failed run': {
      'its end': cut(2 * KiB, async (n) => {
        const { id } = await run({ script: `head -c ${n} /dev/zero | tr '\\0' x >&2; false` });
        return count((await all(`…/jobs/${id}/tasks/1/attempts`))[0].last_error, 'x');
      }),
    },
    "Failed runs and lost nodes in a job's history": {
      'failed runs': cut(20, async (n) => {
        const { id } = await run({ tasks: [{ ...sweep(n), command: 'false' }] });
        return (await all(`…/jobs/${id}/history`)).filter((it) => it.kind === 'run_failed').length;
      }),
    },
  },
  Pages: {
    "A script in a job's page; tasks in the form's preview": {
      'a script': cut(20_000, async (n) => count(await page(`…/jobs/${taken(await job({ tasks: [{ script: '~'.repeat(n) }] })).id}`), '~')),
    },
    "Tiles in a sweep's map": {
      tiles: async () => {
        for (const [steps, tiles] of [[1000, 1000], [1001, 501], [1e6, 1000]]) {
          same((await get(`…/jobs/${taken(await job({ tasks: [sweep(steps)] })).id}/tasks/1/map`)).items.length, tiles);
        }
      },
    },
    'Jobs canceled at once from the list': {
      jobs: async () => {
        const ids = (await fill(1000, () => job())).map((it) => it.id);
        await edge(1000, 422, /1,?000 jobs/, (n) => send('POST /jobs/cancel', new URLSearchParams(list(n, (i) => ['job', `main/${ids[i % 1000]}`]))))();
        same((await all(`…/jobs?state=canceled&ids=${ids}`)).length, 1000);
      },
    },
  },
};
