// HPC Pack's files go into the job form and the list of templates, and a job that is configuring is submitted.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (page) => {
  const choose = async (text) => {
    const [chooser] = await Promise.all([page.waitForEvent('filechooser'), press(page, 'Import HPC Pack XML…')]);
    await chooser.setFiles({ name: 'old.xml', mimeType: 'text/xml', buffer: Buffer.from(`\ufeff${text}`, 'utf16le') });
  };
  await signIn(page, 'admin1', given.password);
  await page.goto('/jobs/new');
  await excusing(/status of 422/, async () => {
    await choose('<Job>\n<Tasks></Job>');
    await see(page, 'old.xml: Line 2 is not well-formed');
  });
  await choose(given.job);
  await see(page, 'EstimatedProcessMemory has no effect');
  await see(page.locator('#preview'), 'echo case 009');
  await check(page, 'xml-form');
  await press(page, 'Submit');
  await see(page.locator('#state'), 'Finished');
  await press(page, 'More');
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Export XML')]);
  assert.match(readFileSync(await download.path(), 'utf8'), /Name="wing".*EstimatedProcessMemory="512"/);

  await page.request.post('/hpc/jobs/jobFile', { data: given.job });
  await page.goto('/clusters/main/jobs/2');
  await see(page, 'It has not been submitted yet.');
  await check(page, 'configuring');
  await press(page, 'Submit');
  await see(page.locator('#state'), 'Finished');

  await page.goto('/policy/job-templates');
  await choose('<JobTemplate Name="short"><TemplateItem PropertyName="MaxCores" MaxVal="32"/><TemplateItem PropertyName="Pool" Default="a"/></JobTemplate>');
  await see(page, 'Pool has no effect');
  await see(page.locator('#rules'), 'at most 32');
  await check(page, 'xml-template');
});
