// An administrator's work on people and groups.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { browse, check, excusing, given, press, see } from './harness.js';

await browse(async (page) => {
  const dialog = page.getByRole('dialog');
  await page.goto(given.link);
  await press(page, 'Groups');
  await check(page, 'groups');
  await press(page, 'Add group…');
  await dialog.getByLabel('Name').fill('class27');
  await press(dialog, 'Add group');
  await see(page, 'It lists nobody');

  await press(page, 'Users');
  await press(page, 'Add user…');
  await dialog.getByLabel('Login').fill('teacher 1');
  await dialog.getByLabel('Further groups').fill('class27');
  await excusing(/status of 422/, async () => {
    await press(dialog, 'Add user');
    await see(dialog, 'not a usable name');
  });
  await dialog.getByLabel('Login').fill('teacher1');
  await press(dialog, 'Add user');
  await see(dialog, 'is added, with the uid');
  await check(page, 'user-added');
  await press(dialog, 'teacher1');
  await press(page, 'Edit…');
  await dialog.getByLabel('Full name').fill('선생님 <One>');
  await press(dialog, 'Save');
  await see(page.getByRole('heading', { level: 1 }), '선생님 <One>');
  await press(page, 'Disable…');
  await press(dialog, 'Disable');
  await see(page.locator('#diagnosis'), 'The account is disabled');
  await check(page, 'user-disabled');
  await press(page, 'Enable');
  await page.getByRole('button', { name: 'Disable…' }).waitFor();
  await press(page, 'Delete…');
  await press(dialog, 'Delete user');

  await press(page, 'Import…');
  await page.getByLabel('File', { exact: true }).setInputFiles(given.list);
  await page.getByLabel('Groups that all of them join').fill('class27');
  await excusing(/status of 422/, async () => {
    await press(page, 'Preview');
    await see(page, 'The file is not in UTF-8');
  });
  await page.getByLabel('Encoding').selectOption('windows-1252');
  await press(page, 'Preview');
  for (const text of ['2 of 4 can be added', '=Élève, Un', 'named user1 already', 'not a usable name', 'left out: Room']) await see(page, text);
  await check(page, 'import');
  await press(page, 'Add 2 users');
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download their passwords')]);
  await see(page, 'Added 2 of 2');
  const [, password] = readFileSync(await download.path(), 'utf8').match(/^"pupil1","'=Élève, Un","","(.+)"$/m);
  const signIn = await fetch(`${given.url}/login`, { method: 'POST', body: new URLSearchParams({ username: 'pupil1', password }) });
  assert.match(await signIn.text(), /Choose a new password/);

  await page.goto('/groups/class27');
  await page.getByLabel('Login of a new member').fill('user3');
  await press(page, 'Add member');
  await see(page.locator('#members'), 'user3');
  await press(page.getByRole('row', { name: 'pupil2' }), 'Remove…');
  await press(dialog, 'Remove member');
  await page.getByRole('row', { name: 'pupil2' }).waitFor({ state: 'detached' });
  assert.deepEqual(await page.locator('#members td a').allTextContents(), ['pupil1', 'user3']);
  await check(page, 'group');
  await press(page, 'Delete…');
  await press(dialog, 'Delete group');
  await page.getByRole('searchbox').fill('class27');
  await see(page, 'No group is found');
});
