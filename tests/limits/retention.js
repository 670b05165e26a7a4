import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, get, must, page, pages, run, submit, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { copy, copyJob, figure, series } from './harness/store.js';
import { DAY, MiB, alone, count, same, within } from './harness/trials.js';
import { eventually } from './harness/waiting.js';

const HOUR = 3600;
const BRISK = { config: "agents.unreachable_after = '6s'" };
const bulk = (query) => figure(query, 'bulk');
const now = () => Math.floor(Date.now() / 1000);
const daysAgo = (days) => (now() - days * DAY) * 1000;
/** It has one metric, the first, which is `cpu`, at 50. */
const SAMPLE = "x'0100000000004842'";

/** As if they were written at that time, so the head does not count them as new. */
const addLines = (lines, source, at) => portal.sql(
  `INSERT INTO log (key, severity, source, origin, message) SELECT (${at} + value) << 20, 'info', '${source}', '', 'line ' || value FROM ${series(lines)}`, 'bulk');
const lines = (which = "source <> 'audit'") => bulk(`SELECT COUNT(*) FROM log WHERE ${which}`);

/** Twice as many as each tier keeps, for a node, a group and the cluster. */
async function oldSamplesGo() {
  const tiers = [[30, 3 * HOUR], [300, 2 * DAY], [HOUR, 35 * DAY], [DAY, 732 * DAY]];
  await must('PATCH …/nodes/node1', { groups: ['big'] });
  await portal.restart(() => tiers.forEach(([step, kept], tier) => {
    const last = now() - (now() % step);
    portal.sql(`INSERT OR IGNORE INTO samples SELECT ${tier}, ${last} - value * ${step}, column1, ${step}, ${SAMPLE}
      FROM ${series((2 * kept) / step)}, (VALUES ('${figure('SELECT key FROM nodes')}'), ('main/big'), ('main/'));
      REPLACE INTO rolled_up VALUES (${tier}, ${last})`, 'bulk');
  }));
  const age = (tier) => now() - bulk(`SELECT MIN(at) FROM samples WHERE tier = ${tier}`);
  await eventually('the oldest samples to go', () => age(3) <= 734 * DAY, 200);
  for (const [tier, [step, kept]] of tiers.entries()) {
    within(age(tier), kept - step, kept + 2 * step + 200, `the age of the oldest sample of ${step} s`);
    for (const subject of ['node=node1', 'group=big', 'cluster=main']) {
      const { step_seconds, times, series: [{ values }] } = await get(`/charts?${subject}&metrics=cpu&last=${kept - step}s`);
      assert.deepEqual([step_seconds, values[0]], [step, 50]);
      within(times.length, kept / step - 1, kept / step + 1, 'points');
    }
  }
  within(now() - (await get('/charts?last=3650d')).times[0], 730 * DAY, 734 * DAY, 'the age of the first point');
}

export default {
  Jobs: {
    'All kept output': {
      'ten times the setting': alone({}, async () => {
        await must('PATCH /settings', { kept_output_mb: 16 });
        const command = `head -c ${2 * MiB} /dev/zero | tr '\\0' x`;
        const ids = [(await run({ max_cores: 2, tasks: [{ command, sweep: { start: 1, end: 71 } }] })).id];
        while (ids.length < 10) ids.push((await run({ script: command })).id);
        await eventually('the oldest output to go', () => bulk('SELECT SUM(LENGTH(bytes)) FROM output') <= 16 * MiB, 70);
        // The eighth does not fit, since each row has some weight of its own.
        for (const id of ids.slice(-7)) same((await get(`…/jobs/${id}/output`)).length, 2 * MiB);
        for (const id of [ids[0], ids.at(-9)]) same(count((await api(`GET …/jobs/${id}/output`)).text, 'xx'), 0);
        await page(`…/jobs/${ids[0]}`);
      }),
    },
  },
  'Charts and reports': {
    'Points of a chart': {
      'of a job': async () => {
        const { id } = await run({ script: 'true' });
        const first = now() - 30 * DAY;
        for (const points of [3000, 3001, 30_000]) {
          portal.sql(`DELETE FROM job_samples; INSERT INTO job_samples (job_key, at, seconds, sample)
            SELECT ${figure(`SELECT key FROM jobs WHERE id = ${id}`)}, ${first} + value * 30, 30, ${SAMPLE} FROM ${series(points)}`, 'bulk');
          const { times } = await get(`/charts?job=${id}&last=31d`);
          assert.deepEqual([times.length, times[0]], [3000, first + 30]);
        }
      },
    },
    'Samples of nodes, groups and clusters': { 'twice as many as each step keeps': alone({}, oldSamplesGo) },
    'Points of all jobs; jobs on one node whose memory is charted': {
      'points, of which all but the last are written into the store': alone(BRISK, async () => {
        const old = await run({ script: 'true' });
        await portal.restart(() => portal.sql(`DELETE FROM job_samples; INSERT INTO job_samples (job_key, at, seconds, sample)
          SELECT ${figure('SELECT key FROM jobs')} + (value - 1) / 100 * 1000, ${now() - DAY} + (value - 1) % 100 * 30, 30, ${SAMPLE} FROM ${series(5e6)}`, 'bulk'));
        const times = async ({ id }) => (await get(`/charts?job=${id}&last=2d`)).times;
        const before = await times(old);
        same(before.length, 100);
        const job = taken(await submit({ script: 'sleep 20' }));
        await until(`…/jobs/${job.id}`, (it) => it.ended_at);
        await sleep(12_000);
        const added = (await times(job)).length;
        within(added, 2, 10, "the new job's points");
        assert.deepEqual(await times(old), before.slice(added));
        same(bulk('SELECT COUNT(*) FROM job_samples'), 5e6);
      }),
    },
    'Wasteful jobs in CSV': {
      'one that ran, and copies of it': alone({ flags: ['--cores=64'] }, async () => {
        await run({ script: 'sleep 2', cores: 64 });
        let jobs = 1;
        for (const wanted of [1000, 1001, 10_000]) {
          const changes = { key: `it.key + ${jobs - 1} + value`, idle_core_ms: `it.idle_core_ms + ${jobs} + value`, json: `json_set(it.json, '$.id', ${jobs} + value)` };
          copy('wasteful_jobs ORDER BY key LIMIT 1', wanted - jobs, changes);
          jobs = wanted;
          const rows = (await get('/reports/waste?format=csv')).trim().split('\n').slice(1);
          assert.deepEqual([rows.length, rows[0].split(',')[1]], [1000, String(wanted)]);
          same(new Set((await all('/reports/waste')).map((it) => it.id)).size, wanted);
        }
        await page('/reports');
      }),
    },
    'The time that one charge is spread over': {
      'jobs that ran on while the head was away': alone({}, async () => {
        for (const days of [365, 367, 3660]) {
          const { id } = taken(await submit({ script: 'sleep 600', cores: 1, project: `p${days}` }));
          await until(`…/jobs/${id}`, (it) => it.subtasks.running);
          await portal.restart(() => portal.sql(`UPDATE jobs SET submitted_at = ${daysAgo(days)}, started_at = ${daysAgo(days)} WHERE id = ${id};
            UPDATE allocations SET backend_state = json_set(backend_state, '$.charged[1]', '${new Date(daysAgo(days)).toISOString()}')`));
          await must(`POST …/jobs/${id}/cancel`);
          await until(`…/jobs/${id}`, (it) => it.ended_at);
          const rows = (await all(`/reports/usage?by=day&project=p${days}&from=2000-01`)).filter((it) => it.core_hours);
          within(rows.length, Math.min(days, 366), Math.min(days, 366) + 2, 'days with use');
          within(rows.reduce((sum, it) => sum + it.core_hours, 0), days * 24 - 2, days * 24 + 2, 'core-hours');
        }
        await page('/reports?from=2000-01');
      }),
    },
  },
  'Logs, diagnostics and alerts': {
    'Lines in the log, beside audit records': {
      'ten times the setting, then less and more than a hundredth': alone({}, async () => {
        addLines(2000, 'audit', daysAgo(2));
        addLines(100_000, 'file', daysAgo(1));
        await must('PATCH /settings', { kept_log_lines: 10_000 });
        await eventually('the oldest lines to go', () => lines() <= 10_000);
        const oldest = () => bulk("SELECT MIN(key) >> 20 FROM log WHERE source = 'file'");
        const before = oldest();
        same((await get('/logs?q=100000')).items.length, 1);
        // Each job adds one line. Any change of the settings makes the head look, as it does each minute.
        const add = async (jobs) => {
          for (let job = 0; job < jobs; job++) taken(await submit({ held: true, script: 'true' }));
          await page('/logs');
        };
        await add(20);
        await must('PATCH /settings', { default_cores: 2 });
        await sleep(3000);
        assert.deepEqual([lines(), oldest()], [10_020, before]);
        await add(80);
        await eventually('the next lines to go', () => lines() === 10_000, 70);
        same(oldest(), before + 100);
        within(lines("source = 'audit'"), 2000, 2200, 'audit records');
      }),
    },
    'Ended jobs; audit records': {
      '20,000 jobs that are too old, and one that nearly is': alone({}, async () => {
        const [old, young] = [await run({ tasks: [{ command: 'true', sweep: { start: 1, end: 10 } }] }), await run({ script: 'true' })];
        const waiting = taken(await submit({ held: true, script: 'true' }));
        await portal.restart(() => {
          copy('attempts WHERE subtask = 10', 100_000, { subtask: '10 + copies.value' });
          portal.sql(`UPDATE jobs SET submitted_at = ${daysAgo(9)}, ended_at = CASE id WHEN ${old.id} THEN ${daysAgo(7.01)} WHEN ${young.id} THEN ${daysAgo(6.99)} END`);
          copyJob(old.id, 20_000);
        });
        await must('PATCH /settings', { kept_job_seconds: 7 * DAY });
        await eventually('the old jobs to go', () => figure('SELECT COUNT(*) FROM jobs') === 2);
        assert.deepEqual((await all('…/jobs')).map((it) => it.id), [waiting.id, young.id]);
        same(figure('SELECT COUNT(*) FROM attempts'), 1);
        same((await api(`GET …/jobs/${old.id}`)).status, 404);
        same((await get('/reports/usage')).total.finished_jobs, 2);
        await pages('/jobs', `/logs?job=${old.id}`);
      }),
      '100,000 audit records that are too old, and one that nearly is': alone({}, async () => {
        await portal.restart(() => {
          portal.sql(`UPDATE audit SET at = ${daysAgo(31)}`);
          copy('audit LIMIT 1', 100_000, { key: 'NULL', message: "'too old'" });
          copy('audit LIMIT 1', 1, { key: 'NULL', message: "'nearly'", at: daysAgo(29.99) });
        });
        await until('/logs?q=nearly', (it) => it.items.length);
        await must('PATCH /settings', { kept_audit_seconds: 30 * DAY });
        await eventually('the old records to leave the log', () => lines("message LIKE 'too old%'") === 0);
        same((await all('/audit')).at(-1).message, 'nearly');
        same((await get('/logs?q=nearly')).items.length, 1);
      }),
    },
  },
};
