// An administrator posts a notice, pauses the cluster, adds a check, and works through an outage of two nodes.

import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (page, open) => {
  await signIn(page, 'admin1', given.password);
  await press(page, 'Alerts');
  await check(page, 'alerts-calm');

  await press(page, 'Notices');
  await page.getByLabel('Text').fill('The scratch file system is replaced on Friday.\nCopy what you need by then.');
  await page.getByLabel('Shown until').fill('2001-01-01T08:00');
  await excusing(/status of 422/, async () => {
    await press(page, 'Post notice');
    await see(page, 'It would never be shown');
  });
  await page.getByLabel('Shown until').fill('2999-01-01T08:00');
  await press(page, 'Post notice');
  await see(page.locator('#posted'), 'The scratch file system');
  await press(page, 'Pause…');
  await page.getByLabel('Reason').fill('The cooling failed');
  await press(page, 'Pause');
  await see(page, 'Job starts are paused on main: The cooling failed');
  await check(page, 'notices');
  const visitor = await open();
  await visitor.goto('/login');
  await see(visitor, 'Copy what you need');
  await check(visitor, 'sign-in-notice');

  await press(page, 'Diagnostics');
  await press(page, 'Add a script');
  await page.getByLabel('Name').fill('licences');
  await page.getByLabel('Script').fill('echo "The licence server does not answer."; exit 1');
  await page.getByLabel('What to do').fill('Start lmgrd on the licence server.');
  await check(page, 'diagnostics-script');
  await press(page, 'Save');
  for (const name of ['clock', 'reach', 'licences']) {
    await press(page, `Run ${name}`);
    await page.locator(`#check-${name} time`).waitFor();
  }
  await see(page, 'Start lmgrd on the licence server.');
  await check(page, 'diagnostics');

  await press(page, 'Dashboard');
  for (const pid of given.agents) process.kill(pid, 'SIGSTOP');
  const outage = page.locator('#alerts .row', { hasText: '2 nodes of main are unreachable' });
  await outage.waitFor();
  await check(page, 'dashboard-alerts');
  await outage.getByRole('link').click();
  await page.getByLabel('Select all jobs').check();
  await check(page, 'incident');
  await press(page, 'Requeue selected…');
  await press(page, 'Requeue jobs');
  await see(page, 'Requeued 2 jobs.');
  await page.getByLabel('Select all nodes').check();
  await press(page, 'Resume selected');
  await see(page, 'Resumed 2 nodes.');
  await press(page, 'Silence…');
  await page.getByLabel('Reason').fill('The switch is being replaced');
  await press(page, 'Silence');
  await see(page.locator('#state'), 'Silenced');
  for (const pid of given.agents) process.kill(pid, 'SIGCONT');
  await see(page.locator('#state'), 'Over');

  await press(page, 'Alerts');
  await see(page, 'The switch is being replaced');
  await check(page, 'alerts');
  await press(page, 'End silence 1');
  await see(page, 'The silence has ended.');
  await press(page, 'Notices');
  await press(page, 'Resume main');
  await see(page, 'main takes jobs and starts them.');
});
