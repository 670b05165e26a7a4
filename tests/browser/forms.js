// An administrator publishes a batch form; a user fills it in, edits its script, and keeps a job as a template.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see, signIn, until } from './harness.js';

await browse(async (admin, open) => {
  await admin.goto(given.link);
  await admin.getByRole('heading', { name: 'Dashboard' }).waitFor();
  await admin.goto('/apps/-/publications');
  await admin.getByLabel('Name').fill('solver');
  await admin.getByLabel('app.toml').fill(given.definition);
  await admin.getByLabel('script.sh').fill('echo "{{ input }}"');
  await excusing(/status of 422/, async () => {
    await press(admin, 'Publish');
    await see(admin.getByRole('alert'), 'script.sh, line 1');
  });
  await check(admin, 'publish-refused');
  await admin.getByLabel('script.sh').fill(given.script);
  await press(admin, 'Publish');
  await see(admin.getByRole('table'), 'Solver');

  const page = await open();
  const field = (label) => page.getByLabel(label, { exact: true });
  const script = (text) => until(page, (text) => document.querySelector('#field-script').value.includes(text), text);
  await signIn(page, 'user1', given.password);
  await page.goto('/apps/solver');
  await see(page, 'Input: Fill this in.');
  assert.ok(await field('Levels').isHidden());
  await press(page, 'Browse…');
  await press(page, 'wing.msh');
  await press(page.getByRole('dialog'), 'Choose');
  await script('/home/wing.msh\n');
  await page.getByLabel('Input').fill("it's $HOME");
  await field('Method').selectOption('Multigrid');
  await field('Verbose').check();
  await page.getByLabel('Modules: those').selectOption('mesher/2.0');
  await script("module load mesher/2.0 || exit\nprintf '[%s]' 'it'\\''s $HOME' 4 -v");
  await check(page, 'batch-form');

  await field('Levels').fill('12');
  await excusing(/status of 422/, async () => {
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'Choose from 2 to 9.');
  });
  await field('Levels').fill('7');
  await script(' 7 -v');
  await field('Script').fill('echo dropped');
  await press(page, 'Discard my edits');
  await script(' 7 -v');
  await field('Script').fill(`${await field('Script').inputValue()}echo "$MESHER"`);
  await field('Verbose').uncheck();
  await check(page, 'batch-form-edited');
  await press(page, 'Submit');
  await see(page.locator('#output'), "[it's $HOME][7][-v]two");

  await press(page, 'More');
  await press(page, 'Save as template…');
  await field('Name of the template').fill('Wing / 날개');
  await press(page.getByRole('dialog'), 'Save');
  await see(page, 'Saved as Wing / 날개');
  await page.goto('/apps/solver');
  assert.deepEqual(await Promise.all(['Levels', 'Modules'].map((label) => field(label).inputValue())), ['7', 'mesher/2.0']);

  await page.goto('/templates');
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download Wing / 날개')]);
  await download.saveAs(`${given.folder}/wing.toml`);
  await check(page, 'templates');
  await admin.goto('/templates');
  await check(admin, 'templates-empty');
  await press(admin, 'Import a file…');
  await admin.getByLabel('File', { exact: true }).setInputFiles(`${given.folder}/wing.toml`);
  await until(admin, () => document.querySelector('[name=text]').value !== '');
  await press(admin.getByRole('dialog'), 'Import');
  await press(admin, 'Use Wing / 날개');
  await admin.getByLabel('Conda or virtual environment: those').selectOption('envs/flow (venv)');
  await press(admin, 'Save changes to the template');
  await see(admin, 'Saved as Wing / 날개');
  await admin.reload();
  assert.match(await admin.getByLabel('Conda or virtual environment', { exact: true }).inputValue(), /envs\/flow$/);
  await see(admin, 'Modules');
  await check(admin, 'job-form-software');
  await press(admin, 'Submit');
  await see(admin.locator('#output'), "[it's $HOME][7][-v]two");

  // The directives of an app of Open OnDemand.
  await page.goto('/apps/bc_lab');
  await see(page, 'From 1 to 1.');
  assert.ok(await field('Debug').isHidden());
  await field('Size').selectOption('Large');
  await see(page, 'From 1 to 2.');
  assert.ok(await field('Debug').isChecked());
  await check(page, 'ondemand-form');
});
