// Someone from the directory on Slurm, beside a built-in cluster; then an administrator; then Slurm goes down.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (page, open) => {
  await signIn(page, 'user1', given.password);
  await press(page, 'New job on big');
  const options = (label) => page.getByLabel(label, { exact: true }).locator('option').evaluateAll((all) => all.map((it) => it.value));
  assert.deepEqual(await options('Partition'), ['', 'main', 'gpu', 'chem']);
  assert.deepEqual(await options('Account'), ['', 'bio', 'chem']);
  assert.deepEqual(await options('QOS'), ['', 'long', 'normal']);
  assert.deepEqual(await options('GPU type'), ['', 'model1']);
  assert.equal(await page.getByLabel(/Priority|Node groups|Replace \*/).count(), 0);

  await page.getByLabel('Command', { exact: true }).fill('echo "$(id -un) has $NODEHOUSE_VALUE"; sleep 600');
  await page.getByLabel('Sweep').check();
  await page.getByLabel('Last value').fill('40');
  await page.getByLabel('Most cores at once').fill('3');
  await page.getByLabel('Name', { exact: true }).fill('wing');
  await page.getByLabel('Working folder').fill(given.folder);
  await page.getByLabel('Time limit').fill('1 h');
  await page.getByLabel('Partition').selectOption('chem');
  await page.getByLabel('Account').selectOption('chem');
  await page.getByLabel('Memory', { exact: true }).fill('900 GB');
  await see(page.locator('#preview'), '--array=1-40%3');
  await excusing(/status of 422/, async () => {
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'Memory specification can not be satisfied');
  });
  await check(page, 'slurm-form');
  await page.getByLabel('Memory', { exact: true }).fill('100 MB');
  await press(page, 'Submit');

  await see(page.locator('#sweep-progress'), '3 running');
  await see(page.locator('#output'), 'user1 has 1');
  await press(page, 'Hold');
  await see(page.locator('#cause'), 'It is held.');
  await page.locator('#sweep-map [data-first="2"]').click();
  await see(page.locator('#output'), 'user1 has 2');
  await press(page, 'Cancel this run…');
  await see(page.locator('#confirm'), 'Cancel value 2 of job');
  await press(page, 'Cancel run');
  await see(page.locator('#sweep-progress'), '1 canceled');
  await press(page, 'More');
  await press(page, 'Signal…');
  await page.locator('#signal').getByLabel('Only the run').fill('3');
  await check(page, 'slurm-signal');
  await press(page, 'Send');
  await see(page.locator('#sweep-progress'), '1 failed');
  await press(page, 'Release');
  await press(page, 'More');
  await press(page, 'Time limit…');
  await page.getByLabel('New time limit').fill('20 min');
  await press(page, 'Change');
  await see(page.locator('#details'), '20 min a run');
  await check(page, 'slurm-job');
  const sweep = page.url();

  await page.goto(`/jobs/new?command=nvidia-smi&work_dir=${given.folder}`);
  await page.getByLabel('GPUs').fill('1');
  await page.getByLabel('Time limit').fill('10 min');
  await press(page, 'Submit');
  await see(page.locator('#cause'), 'Expected start:');
  await check(page, 'slurm-waiting');
  await page.goto('/jobs/new?command=hostname');
  await press(page, 'On small');
  await page.getByLabel('Priority', { exact: true }).waitFor();
  await press(page, 'Submit');
  await see(page.locator('#state'), 'Finished');

  await press(page, 'Dashboard');
  await see(page.locator('#more-big'), '2 of 2');
  await see(page.locator('#more-big'), 'Maintenance');
  await check(page, 'slurm-dashboard');
  await press(page, 'Jobs');
  await see(page, 'theirs');
  await check(page, 'slurm-jobs');
  await page.getByLabel('Cluster').selectOption('small');
  await page.getByText('theirs').waitFor({ state: 'detached' });

  await page.goto(sweep);
  await press(page, 'Cancel…');
  await press(page, 'Cancel job');
  await see(page.locator('#state'), 'Canceled');

  const admin = await open();
  await admin.goto(given.link);
  await press(admin, 'Nodes');
  await press(admin, 'cn2');
  await press(admin, 'Take offline…');
  await admin.getByRole('textbox', { name: 'Reason' }).fill('A fan is loud');
  await press(admin, 'Take offline');
  await see(admin.locator('#state'), 'Draining');
  await check(admin, 'slurm-node');
  await press(admin, 'Nodes');
  execFileSync(given.stop[0], given.stop.slice(1));
  await see(admin.locator('#outages'), 'What is shown of big is');
  await check(admin, 'slurm-outage');
});
