// A user's day: a refusal, a failure and its clone, several tasks, jobs that wait, and the list.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { browse, check, excusing, focusIsOn, given, press, see, signIn, tabThrough, until } from './harness.js';

const MARKUP = '<img src=x onerror=alert(1)> 解析';

await browse(async (_, open) => {
  const page = await open({ timezoneId: 'Asia/Seoul' });
  const field = (label) => page.getByLabel(label, { exact: true });
  const [state, output] = [page.locator('#state'), page.locator('#output')];
  const api = async (path, data) => (await page.request.fetch(`/api/v1/clusters/default${path}`, { method: data ? 'POST' : 'GET', data })).json();
  const jobId = () => Number(new URL(page.url()).pathname.split('/').pop());
  const specOfPage = () => api(`/jobs/${jobId()}/spec`);

  await signIn(page, 'user1', given.password);
  assert.equal(await page.getByRole('link', { name: 'Settings' }).count(), 0);
  await press(page, 'Jobs');
  await see(page, 'No jobs yet');
  await check(page, 'jobs-empty');

  // A refused form keeps what was typed, and marks the field.
  await press(page, 'New job');
  await page.getByLabel('Pasted script').check();
  const script = '#!/bin/sh\nprintf "\\033[1m10%%\\r100%%\\033[0m\\n"\necho "no $MESH here" >&2\nexit 3';
  const typed = {
    Script: script, Name: MARKUP, Project: 'aero', Cores: '2', Memory: 'plenty', 'Time limit': '1h 30m', 'Working folder': given.folder,
    'Output file': 'out-{job}.txt', 'Error file': 'err-{job}.txt', 'Environment variables': 'export MESH="wing mesh"',
  };
  for (const [label, text] of Object.entries(typed)) await field(label).fill(text);
  await field('Priority').selectOption('Above normal');
  await excusing(/status of 422/, async () => {
    await press(page, 'Submit');
    await see(page.getByRole('alert'), '"plenty" is not an amount of memory');
  });
  assert.equal(await page.locator(':focus[aria-invalid]').getAttribute('name'), 'memory_mb');
  await check(page, 'new-job-refused');
  await tabThrough(page);
  for (let round = 0; round < 2; round += 1) {
    await press(page, 'Browse…');
    await see(page.locator('#picker-places'), 'Home');
    await focusIsOn(page, '#picker *');
    await page.keyboard.press('Escape');
    await focusIsOn(page, '[data-picks]');
  }
  await field('Memory').fill('300 MB');
  await excusing(/status of 401/, async () => {
    await page.request.post('/logout');
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'Your sign-in has ended');
    await page.request.post('/login', { form: { username: 'user1', password: given.password } });
    await press(page, 'Submit');
    // A preview that was asked for while signed out can be answered until the form has gone.
    await page.locator('#job-form').waitFor({ state: 'detached' });
  });

  await see(page.locator('#cause'), 'Exited with 3');
  await see(page.locator('#cause'), 'no wing mesh here');
  await until(page, () => document.querySelector('#output').textContent === '100%\n');
  await check(page, 'job-failed');
  await press(page, 'Errors');
  await see(output, 'no wing mesh here');
  assert.equal(await page.getByRole('heading', { level: 1 }).textContent(), `${jobId()} ${MARKUP}`);
  const original = await specOfPage();
  const { project, priority, cores, memory_mb, time_limit_seconds } = original;
  assert.deepEqual([project, priority, cores, memory_mb, time_limit_seconds], ['aero', 'above_normal', 2, 300, 5400]);
  const time = page.locator('#history time').first();
  const inSeoul = new Date(await time.getAttribute('datetime')).toLocaleTimeString('en-GB', { timeZone: 'Asia/Seoul', timeStyle: 'short' });
  assert.ok((await time.textContent()).endsWith(inSeoul));

  const cloneIsTheSame = async () => {
    const spec = await specOfPage();
    await press(page, 'Clone');
    await press(page, 'Submit');
    await page.waitForURL(/\/jobs\/\d+$/);
    assert.deepEqual(await specOfPage(), spec);
  };
  await cloneIsTheSame();

  // Several tasks, of which a sweep fails in part and is run again.
  await page.goto(`/jobs/new?work_dir=${given.folder}`);
  const tasks = [['mesh', '', 'echo meshed'], ['spare', '', 'true'], ['solve', 'mesh', '[ $((NODEHOUSE_VALUE % 20)) != 0 ] || ls fixed'], ['merge', 'slove', 'echo merged']];
  for (let more = 1; more < tasks.length; more += 1) await press(page, 'Add a task');
  for (const [index, values] of tasks.entries()) {
    for (const [position, label] of ['Task name', 'Waits for', 'Command'].entries()) await field(label).nth(index).fill(values[position]);
  }
  await page.getByRole('button', { name: 'Remove' }).nth(1).click();
  await page.getByLabel('Sweep').nth(1).check();
  await field('Last value').nth(1).fill('40');
  await excusing(/status of 422/, async () => {
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'no task named "slove"');
  });
  await check(page, 'new-job-tasks');
  await page.locator(':focus[aria-invalid]').fill('solve');
  await press(page, 'Submit');
  await see(state, 'Failed');
  await press(page, '2 failed');
  await until(page, () => document.querySelectorAll('#runs tbody tr').length === 2);
  await see(output, 'fixed');
  await check(page, 'job-tasks');
  writeFileSync(`${given.folder}/fixed`, '');
  await press(page, 'Rerun the 2 failed and 1 canceled');
  await see(state, 'Finished');
  await see(output, 'merged');
  await cloneIsTheSame();
  await see(state, 'Finished');

  const submit = async (name, more) => (await api('/jobs', { name, tasks: [{ command: 'sleep 600', ...more }] })).id;
  await submit('long-a', { sweep: { start: 1, end: 1_000_000 } });
  const waiting = await submit('long-b', { cores: 2 });
  await page.goto(`/clusters/default/jobs/${waiting}`);
  await see(page.locator('#cause'), 'needs 2 cores');
  await check(page, 'job-waiting');
  await press(page, 'Dashboard');
  await see(page.locator('#queue'), 'long-b');
  await check(page, 'dashboard');

  // Filters and sorting are in the URL, and ticks outlast an update.
  await press(page, 'All jobs');
  await page.getByRole('heading', { name: 'Jobs' }).waitFor();
  await check(page, 'jobs');
  const names = (wanted) => until(page, (wanted) => [...document.querySelectorAll('tbody a')].map((a) => a.textContent).join() === wanted, wanted);
  await page.keyboard.press('/');
  await page.keyboard.type('long');
  await names('long-b,long-a');
  await press(page, 'Name');
  await names('long-a,long-b');
  assert.equal(new URL(page.url()).search, '?q=long&sort=name&order=asc');
  await page.getByLabel('Select all').check();
  await submit('long-0');
  await names('long-0,long-a,long-b');
  await press(page, 'Cancel selected…');
  await see(page.getByRole('dialog'), /^Cancel job \d+ \(long-a\) and job \d+ \(long-b\)\?$/);
  await check(page, 'confirm');
  await press(page, 'Cancel jobs');
  await focusIsOn(page, 'main');
  await field('State').selectOption('Canceled');
  await names('long-a,long-b');
  await page.goto('/jobs?q=long&limit=2');
  await press(page, 'Next page');
  await names('long-a');
  await Promise.all([page.waitForEvent('load'), page.evaluate(() => history.back())]);
  await names('long-0,long-b');

  await page.goto('/');
  const find = async (text) => {
    await page.getByLabel('Find anything').fill(text);
    await page.keyboard.press('Enter');
  };
  await find('no such thing');
  await see(page, 'Nothing matches');
  await find('webserver');
  await see(page.locator('#found-pages'), 'Web server');
  await find('O');
  await see(page.locator('#found-pages'), 'New job');
  await see(page.locator('#found-nodes'), 'node1');
  await see(page.locator('#found-jobs'), 'long-a');
  await check(page, 'find');
  await find(`Job ${waiting + 1}`);
  await see(state, 'Running');
  await press(page, 'Cancel…');
  await press(page, 'Go back');
  assert.equal((await api(`/jobs/${jobId()}`)).state, 'running');
  await press(page, 'Cancel…');
  await press(page, 'Cancel job');
  await see(state, 'Canceled');
});
