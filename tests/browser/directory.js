// Signing in through LDAP, and what a plain user sees of other people's jobs.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see } from './harness.js';

await browse(async (page) => {
  await page.goto('/jobs/new?command=id+-un');
  await page.getByLabel('Username').fill('user1');
  await page.getByLabel('Password').fill('not the password');
  await excusing(/status of 401/, async () => {
    await press(page, 'Sign in');
    await see(page.getByRole('alert'), 'The name or the password is wrong.');
  });
  await check(page, 'sign-in');
  await page.getByLabel('Password').fill(given.password);
  await press(page, 'Sign in');

  await press(page, 'Submit');
  await see(page.locator('#state'), 'Finished');
  await see(page.locator('#output'), 'user1');
  await check(page, 'job-finished');

  await press(page, 'Jobs');
  const others = page.getByRole('row', { name: 'local1' });
  await others.waitFor();
  assert.equal(await others.locator('a, input').count(), 0);
  await excusing(/status of 403/, async () => {
    await page.goto(`/clusters/default/jobs/${given.others}`);
    await see(page, 'belongs to local1');
  });
  await check(page, 'error');

  await press(page, 'My account');
  await press(page, 'Tokens');
  await see(page, 'You have no tokens');
  await press(page, 'Sign out');
  await page.getByLabel('Username').waitFor();
  assert.equal((await page.request.get('/api/v1/me')).status(), 401);
});
