// An administrator changes a workstation's hours, and its pages say why it takes no work.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (page) => {
  const field = (label) => page.getByLabel(label, { exact: true });
  await signIn(page, 'user2', given.password);
  await page.goto('/nodes/templates/desks');
  await field('These nodes are workstations').check();
  await field('Hours').fill('Mon-Fri 6pm-8am');
  await excusing(/status of 422/, async () => {
    await press(page, 'Save');
    await see(page, 'no span of the 24-hour clock');
  });
  assert.equal(await page.locator(':focus[aria-invalid]').getAttribute('name'), 'workstation.hours');
  await check(page, 'workstation-refused');

  await field('Hours').fill(given.hours);
  await field('Idle time').fill('10 min');
  await field('Most CPU use, in percent').fill('30 %');
  await press(page, 'Save');
  await see(page, 'Saved.');
  await page.goto('/nodes');
  await see(page, 'It is outside its hours');
  await check(page, 'workstation-listed');
  await page.getByRole('link', { name: 'desk1' }).click();
  await see(page, 'This workstation takes no work just now');
  await check(page, 'workstation');
});
