// A burst of jobs grows a pool from nothing, a busy node is replaced, the pool shrinks back, and a node fails its set-up.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (page) => {
  const field = (label) => page.getByLabel(label, { exact: true });
  const nodes = page.locator('#nodes');
  await signIn(page, 'user2', given.password);
  await press(page, 'Pools');
  await check(page, 'pools');
  await press(page, 'burst');
  await see(page, 'It has no node just now');
  await check(page, 'pool-empty');

  await press(page, 'Pool settings');
  await field('Schedule').fill('Mon-Fri 8-18 min 9');
  await excusing(/status of 422/, async () => {
    await press(page, 'Save');
    await see(page, "more than the pool's maximum, 3");
  });
  await check(page, 'pool-settings');
  await field('Schedule').fill('');
  await field('Delay').fill('0');
  await field('Hourly rate').fill('2.50');
  await field('Monthly cap').fill('1,000');
  await field('Template').selectOption('slow');
  await press(page, 'Save');
  await see(page, 'of 1,000.00');

  for (let count = 0; count < 3; count++) {
    const tasks = [{ command: given.command, sweep: { start: 1, end: 2 }, rerunnable: false }];
    assert.ok((await page.request.post('/api/v1/clusters/main/jobs', { data: { work_dir: given.folder, tasks } })).ok());
  }
  await page.goto('/clusters/main/jobs/1');
  await see(page, '2 nodes are starting for you.');
  writeFileSync(`${given.folder}/boot`, '');
  await page.goto('/pools/burst');
  await nodes.getByText('1 of 1').nth(2).waitFor();
  await see(page, 'it is at its maximum of 3 nodes');

  await field('Select burst-01').check();
  await press(page, 'Replace…');
  await see(page, 'Replace burst-01?');
  await press(page.locator('#confirm'), 'Replace');
  await see(nodes, 'until its work has ended');
  await see(nodes, 'until another has gone');
  await check(page, 'pool-replacing');
  writeFileSync(`${given.folder}/go`, '');
  await see(page.getByRole('row', { name: 'Replace burst-01 with burst-04' }), 'Succeeded');

  await press(page, 'Resize…');
  await field('Size').last().fill('2');
  await press(page.locator('#resize'), 'Resize');
  await see(page.getByRole('row', { name: 'asked for a size of 2' }), 'Succeeded');
  await press(page, 'Pool settings');
  await field('Idle time').fill('1s');
  await press(page, 'Save');
  await see(page, 'It has no node just now');
  await see(page, 'No work has come for 1 s.');

  await press(page, 'Pool settings');
  await field('Template').selectOption('broken');
  await press(page, 'Save');
  await press(page, 'Resize…');
  await field('Size').last().fill('1');
  await press(page.locator('#resize'), 'Resize');
  await see(page.locator('#fault'), 'A node failed its set-up.');
  await see(page, 'printed: no fabric');
  await see(page, 'It has no node just now');
  await check(page, 'pool-failing');
  const { items } = await (await page.request.get('/api/v1/clusters/main/jobs')).json();
  assert.deepEqual(items.map((job) => job.state), ['finished', 'finished', 'finished']);
});
