// From an empty portal to a working node, and the administrator's other pages.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

const agents = [];

function paste(command) {
  const [, ...words] = command.split(' ');
  const agent = spawn(given.agent.program, [...words, ...given.agent.options], { stdio: 'inherit' });
  agents.push({ kill: () => agent.kill(), ended: once(agent, 'exit') });
}

process.on('exit', () => agents.forEach((agent) => agent.kill()));

await browse(async (page, open) => {
  const state = page.locator('#state');
  await page.goto(given.link);
  await press(page, 'Add the first one.');
  await see(page, 'No node has joined yet');
  await check(page, 'nodes-empty');
  await press(page, 'Add nodes…');
  await press(page, 'Make the command');
  const command = await page.locator('#join-command').textContent();
  await check(page, 'nodes-invite');
  await press(page, 'Close');

  paste(command.replace(/(.)(.{4})$/, (_, letter, rest) => (letter === 'a' ? 'b' : 'a') + rest));
  await see(page.locator('#failed-joins'), /token/);
  agents[0].kill();
  await agents[0].ended;
  paste(command);
  await see(page.getByRole('table'), 'Unapproved');
  await check(page, 'nodes');
  await press(page, 'Dashboard');
  await see(page, 'cn01 asked to join (4 cores');
  await check(page, 'dashboard-attention');
  await press(page, 'Review cn01');
  await press(page, 'Approve');
  await press(page, 'Bring online');
  await see(state, 'Online');
  await press(page, 'More');
  await press(page, 'Groups and roles…');
  await page.getByLabel('Groups', { exact: true }).fill('GPU, fast');
  await press(page, 'Save');
  await see(page.locator('#details'), 'fast, gpu');
  await press(page, 'Take offline…');
  await page.getByRole('textbox', { name: 'Reason' }).fill('New disk');
  await press(page, 'Take offline');
  await see(state, 'Offline');
  await see(page, 'Reason: New disk');
  await check(page, 'node');
  await press(page, 'Remove…');
  await press(page, 'Remove node');
  await see(page, 'No node has joined yet');

  await press(page, 'Settings');
  const settings = async () => (await page.request.get('/api/v1/settings')).json();
  const before = await settings();
  await page.getByLabel('Time limit').fill('2 h');
  await page.getByLabel("Users see each other's jobs").uncheck();
  await press(page, 'Save');
  await see(page, 'The settings are saved.');
  assert.deepEqual(await settings(), { ...before, default_time_limit_seconds: 7200, users_see_all_jobs: false });
  await check(page, 'settings');

  await press(page, 'My account');
  await press(page, 'Tokens');
  await page.getByLabel('What it is for').fill('laptop');
  await press(page, 'Create token');
  const headers = { Authorization: `Bearer ${await page.locator('#new-token').textContent()}` };
  const statusWithToken = async () => (await fetch(`${given.url}/api/v1/me`, { headers })).status;
  assert.equal(await statusWithToken(), 200);
  const row = page.getByRole('row', { name: 'laptop' });
  await row.waitFor();
  await check(page, 'tokens');
  await press(row, 'Revoke…');
  await press(page, 'Revoke token');
  await row.waitFor({ state: 'detached' });
  assert.equal(await statusWithToken(), 401);

  await press(page, 'Sign-in');
  for (const label of ['New password', 'The same again']) await page.getByLabel(label).fill('A long password');
  await press(page, 'Set password');
  await page.getByLabel('Current password').waitFor();

  const other = await open();
  await excusing(/status of 401/, async () => {
    await other.goto(given.link);
    await see(other, 'This link was used already');
  });
  await check(other, 'link-spent');
  await signIn(other, 'admin', 'A long password');
  agents.forEach((agent) => agent.kill());
});
