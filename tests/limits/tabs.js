// Pages in Chromium, which runs outside the cgroup.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { chromium } from 'playwright-core';
import { bearer, must, send, submit, taken, until } from './harness/client.js';
import { setClockAhead, withClock } from './harness/clock.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, count, cut, list, names, same, within } from './harness/trials.js';
import { eventually, since } from './harness/waiting.js';

/** Gives `walk` a tab in which the administrator has signed in. */
const inTab = (setup, walk) => alone(setup, async () => {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium' });
  try {
    const tab = await browser.newPage({ baseURL: portal.url });
    tab.setDefaultTimeout(90_000);
    await tab.goto(await eventually('a link', () => portal.log().match(/http\S*\/login\S*/)?.[0]));
    await tab.getByRole('heading', { name: 'Dashboard' }).waitFor();
    await walk(tab);
  } finally {
    await browser.close();
  }
});

/** An event stream, with the times of its events. */
async function listen(topics, headers = bearer()) {
  const [response] = await once(http.get(`${portal.url}/events?topics=${topics}`, { headers, agent: false }), 'response');
  const times = [];
  portal.atStop(() => response.destroy());
  response.on('data', () => times.push(Date.now())).on('error', () => {});
  return { response, times };
}

/** So many event streams of each of so many people, while jobs come for 30 s. Gives for each the start, the times of its events, and the end. */
async function crowd(people, each) {
  const [streams, password] = [[], 'Plain-Words-4711'];
  for (const username of names(people, 'user')) {
    await must('POST /users', { name: username, password, local: true });
    const { headers } = await send('POST /login', new URLSearchParams({ username, password }), { authorization: '' });
    const cookie = headers['set-cookie'][0].split(';')[0];
    for (let open = 0; open < each; open += 100) streams.push(...(await Promise.all(list(100, () => listen('jobs', { cookie })))));
  }
  assert(streams.every((it) => it.response.statusCode === 200), 'a stream was refused');
  const began = Date.now();
  for (; since(began) < 30; await sleep(200)) taken(await submit({ held: true, script: 'true' }));
  return streams.map(({ times }) => [began, ...times.filter((time) => time > began), Date.now()]);
}
const longestGap = (streams) => Math.max(...streams.map((times) => Math.max(...times.slice(1).map((time, at) => time - times[at])))) / 1000;

export default {
  Pages: {
    'Updates of one tab': {
      'while jobs come without pause': inTab({}, async (tab) => {
        await tab.goto('/jobs');
        const { times } = await listen('jobs');
        let [updates, jobs] = [0, 0];
        tab.on('request', (request) => (updates += Boolean(request.headers()['nodehouse-refresh'])));
        const began = Date.now();
        while (since(began) < 15) taken(await submit({ held: true, name: `job${++jobs}.`, script: 'true' }));
        for (const found of [updates, times.length]) within(found, 5, 2 * since(began) + 2, `updates for ${jobs} jobs`);
        assert(jobs > 100, `only ${jobs} jobs came`);
        await tab.getByText(`job${jobs}.`).waitFor({ timeout: 10_000 });
      }),
    },
    'Updates of all tabs': {
      'the streams of 2,000 tabs': alone({}, async () => {
        const streams = await crowd(4, 500);
        const most = Math.min(4000, 500 * Math.ceil(availableParallelism() / 2));
        within(streams.reduce((sum, times) => sum + times.length - 2, 0) / 30, 0.6 * most, 1.1 * most, 'updates a second');
        within(longestGap(streams), 0.5, 8, 'seconds between two updates');
      }),
      'the streams of 8,000 tabs': alone({}, async () => within(longestGap(await crowd(16, 500)), 0.5, 14, 'seconds between two updates')),
    },
    "One person's visible tabs that are kept up to date": {
      'a tab beside 500 streams': inTab({}, async (tab) => {
        await tab.goto('about:blank');
        const streams = [];
        // The dashboard's stream keeps its place until the head notices that it is gone.
        await eventually('500 streams', async () => {
          const more = await Promise.all(list(500 - streams.length, () => listen('jobs')));
          return streams.push(...more.filter((it) => it.response.statusCode === 200)) === 500;
        });
        for (let more = 0; more < 100; more++) same((await listen('jobs')).response.statusCode, 429);
        const updates = [];
        tab.on('request', (request) => request.headers()['nodehouse-refresh'] && updates.push(Date.now()));
        await tab.goto('/jobs');
        await eventually('five updates', () => updates.length >= 5);
        within((updates[4] - updates[0]) / 4000, 2.9, 6, 'seconds between updates');
        streams[0].response.destroy();
        await tab.waitForResponse((it) => it.url().includes('/events') && it.ok());
      }),
    },
    "An event stream's life": {
      'on a clock that jumps': inTab(withClock(), async (tab) => {
        const streams = [];
        tab.on('request', (request) => request.url().includes('/events') && streams.push(Date.now()));
        await tab.goto('/jobs');
        await eventually('a stream', () => streams.length);
        await sleep(2000);
        await setClockAhead(580);
        await eventually('another stream', () => streams.length === 2);
        // The tab rests for 3 s between the two.
        within((streams[1] - streams[0]) / 1000 + 580, 600, 620, 'seconds of the first stream');
        taken(await submit({ held: true, name: 'afterwards', script: 'true' }));
        await tab.getByText('afterwards').waitFor();

        const cookie = (await tab.context().cookies()).map(({ name, value }) => `${name}=${value}`).join('; ');
        const { response } = await listen('jobs', { cookie });
        portal.sql("DELETE FROM credentials WHERE kind = 'sign_in'");
        await setClockAhead(1200);
        await eventually('the stream to end', () => response.complete, 30);
        assert.notEqual((await listen('jobs', { cookie })).response.statusCode, 200);
        await tab.getByLabel('Password').waitFor();
      }),
    },
    "Output in a job's page": {
      'a file that grows by 240 KiB at a time': inTab({}, async (tab) => {
        const STEP = 240 * KiB;
        let written = 0;
        const write = (bytes) => fs.appendFileSync(`${portal.home}/out`, list(bytes / KiB, () => `${String(++written).padStart(KiB - 1, '.')}\n`).join(''));
        const { id } = taken(await submit({ script: 'sleep 600', stdout: 'out' }));
        await until(`…/jobs/${id}`, (it) => it.subtasks.running && fs.existsSync(`${portal.home}/out`));
        const pane = tab.locator('#output');
        const shown = async () => {
          await tab.waitForFunction((end) => document.querySelector('#output').textContent.endsWith(end), `.${written}\n`, { polling: 100 });
          return pane.evaluate((it) => (it.textContent.split('\n').length - 1) * 1024);
        };
        /** The most that it shows before it begins again. */
        async function most(meanwhile) {
          for (let before = await shown(); before < 5 * MiB;) {
            await meanwhile?.();
            write(STEP);
            const after = await shown();
            if (after < before) return (same(after, 256 * KiB), before);
            before = after;
          }
        }
        write(40 * MiB);
        await tab.goto(`/clusters/main/jobs/${id}`);
        same(await shown(), 256 * KiB);
        assert.match(await pane.locator('.aside').textContent(), /Only the end/);
        within(await most(), MiB - STEP, MiB + STEP, 'bytes shown at the end');
        within(await most(() => pane.evaluate((it) => (it.scrollTop = 0))), 4 * MiB - STEP, 4 * MiB + STEP, 'bytes shown while scrolled up');
        write(40 * MiB);
        same(await shown(), 256 * KiB);
        const [download] = await Promise.all([tab.waitForEvent('download'), tab.locator('#download').click()]);
        same(fs.statSync(await download.path()).size, written * KiB);
      }),
    },
    "A script in a job's page; tasks in the form's preview": {
      tasks: cut(20, async (n) => {
        const fields = list(n, (i) => [[`tasks[${i - 1}].kind`, 'command'], [`tasks[${i - 1}].command`, 'true']]).flat();
        const preview = taken(await send('POST /jobs/preview', new URLSearchParams([['cluster', 'main'], ...fields])));
        same(preview.includes(`And ${n - 20} more`), n > 20);
        return count(preview, '<b>Task ');
      }),
    },
  },
};
