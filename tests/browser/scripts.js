// A batch script is pasted into the job form, which shows what it asks for and what is amiss.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

const header = '#!/bin/bash\n#SBATCH --job-name="<b>wing</b>"\n#SBATCH --time=1:30:00 --mem=200M\n#SBATCH --array=2,5-6%2 -o %A_%a.log\n';
const body = 'echo "case $SLURM_ARRAY_TASK_ID"\n#SBATCH --time=5\n';

await browse(async (_, open) => {
  const page = await open();
  const field = (label) => page.getByLabel(label, { exact: true });
  const preview = page.locator('#preview');
  await signIn(page, 'user1', given.password);
  await page.goto(`/jobs/new?work_dir=${given.folder}`);
  await page.getByLabel('Pasted script').check();

  await field('Script').fill(`${header}#SBATCH --gres=fpga:1 --image=solver\n${body}`);
  await see(preview, 'Line 5, --gres: the built-in scheduler takes only GPUs');
  await see(preview, 'Line 5: --image is an unknown option');
  await excusing(/status of 422/, async () => {
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'takes only GPUs');
  });
  assert.equal(await page.locator(':focus[aria-invalid]').getAttribute('name'), 'tasks[0].script');
  await check(page, 'script-refused');

  await field('Script').fill(`${header}#SBATCH --qos=high\n${body}`);
  await field('Memory').fill('100 MB');
  for (const text of ["200 MB (the form's value wins)", '<b>wing</b>', '1 h 30 min', '3 runs, 2 at a time', '{job}_6.log']) await see(preview, text);
  await see(preview, 'Line 7: #SBATCH is ignored after the first command');
  await see(preview, 'The built-in scheduler ignores --qos (line 5).');
  await check(page, 'script-preview');

  await press(page, 'Submit');
  await see(page.locator('#state'), 'Finished');
  await see(page.locator('#details'), '1 h 30 min a run');
  await see(page.locator('#history'), 'ignores --qos');
  await field('Go to value').fill('5');
  await field('Go to value').press('Enter');
  await see(page.locator('#output'), 'case 5');
  await check(page, 'script-job');

  // A copy has what was typed, and leaves the rest to the header.
  await press(page, 'Clone');
  assert.deepEqual(await Promise.all(['Memory', 'Name', 'Cores'].map((label) => field(label).inputValue())), ['100 MB', '', '']);
});
