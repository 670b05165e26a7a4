// Single sign-on, a second factor and an SSH key, as their owner meets them.

import { execFileSync } from 'node:child_process';
import { browse, check, excusing, given, press, see } from './harness.js';

const KEY = `ssh-ed25519 ${btoa(`\0\0\0\x0bssh-ed25519\0\0\0 ${'k'.repeat(32)}`)} laptop`;

async function signOn(page) {
  await press(page, 'Sign in with Example University');
  await page.getByLabel('Subject').fill('1');
  await press(page, 'Go on');
}

await browse(async (page) => {
  const dialog = page.getByRole('dialog');
  await page.goto('/account/ssh-keys');
  await check(page, 'sign-on');
  await signOn(page);
  await see(page, 'You have no OS account');
  await page.goto('/jobs/new');
  await see(page, 'so no job of yours can run');
  await page.goto('/account/ssh-keys');
  const headers = { Authorization: `Bearer ${given.token}` };
  await fetch(`${given.url}/api/v1/users/user1`, { method: 'PATCH', headers, body: JSON.stringify({ account: given.account }) });
  await page.getByLabel('Public key').fill(KEY);
  await press(page, 'Add key');
  await see(page.locator('#keys'), 'laptop');
  await check(page, 'ssh-keys');
  await press(page, 'Remove…');
  await press(dialog, 'Remove key');
  await see(page, 'You have no keys');

  await press(page, 'Sign-in');
  await press(page, 'Set up…');
  const key = await page.locator('#totp-key').textContent();
  await check(page, 'second-factor');
  await dialog.getByLabel('The code that the app shows').fill(execFileSync('oathtool', ['--totp', '--base32', key], { encoding: 'utf8' }).trim());
  await press(dialog, 'Turn it on');
  const codes = (await page.locator('#recovery-codes').textContent()).split('\n');
  await press(dialog, 'Close');
  await see(page, 'Recovery codes left: 10');
  await check(page, 'account');

  await press(page, 'Sign out');
  await press(page, 'Sign out here too');
  await signOn(page);
  await page.getByLabel('Code').fill('123');
  await excusing(/status of 422/, async () => {
    await press(page, 'Sign in');
    await see(page, 'This code is wrong');
  });
  await check(page, 'code');
  await page.getByLabel('Code').fill(codes[0]);
  await press(page, 'Sign in');
  await press(page, 'My account');
  await see(page, 'Recovery codes left: 9');
  await press(page, 'Remove…');
  await dialog.getByLabel('A code from your app, or a recovery code').fill(codes[1]);
  await press(dialog, 'Remove');
  await page.getByRole('button', { name: 'Set up…' }).waitFor();
});
