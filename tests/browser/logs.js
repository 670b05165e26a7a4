// An operator reads the log, narrows it, and sees a node's new line arrive.

import assert from 'node:assert/strict';
import { appendFileSync } from 'node:fs';
import { browse, check, given, press, see, signIn } from './harness.js';

await browse(async (_, open) => {
  const page = await open({ timezoneId: 'Asia/Seoul' });
  await signIn(page, 'operator1', given.password);
  await press(page, 'Logs');
  await see(page, 'Submitted by user1.');
  appendFileSync(given.file, 'error: Nodes cn7 not responding <b>\nsched: Allocate JobId=42 NodeList=cn1 #CPUs=4 Partition=일반\n');
  await see(page, 'Nodes cn7 not responding <b>');
  await check(page, 'logs');

  const rows = page.locator('tbody tr');
  await page.getByLabel('Severity').selectOption('Errors');
  await rows.nth(1).waitFor({ state: 'detached' });
  await page.getByLabel('Search the log').fill('nothing like this');
  await see(page, 'No line matches');
  await check(page, 'logs-empty');
  await press(page, 'Show all lines');
  await press(page, 'job 42');
  await page.waitForURL('/logs?job=42');
  assert.equal(await rows.count(), 1);

  await page.goto('/logs?from=2020-01-02T03:04:05Z');
  assert.equal(await page.getByLabel('From', { exact: true }).inputValue(), '2020-01-02T12:04:05');
  await page.getByLabel('To', { exact: true }).fill('2021-01-01T09:00');
  await see(page, 'No line matches');
  assert.equal(new URL(page.url()).searchParams.get('to'), '2021-01-01T00:00:00.000Z');
});
