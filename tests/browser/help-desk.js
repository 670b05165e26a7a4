// Someone locks themself out. The help desk finds, unlocks and resets them, and they choose a password and run a job.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

const look = (page, name) => given.checks && check(page, name);

async function tryPassword(page, password, answer) {
  await page.goto('/jobs/new?command=id+-u');
  await page.getByLabel('Username').fill('Locked1');
  await page.getByLabel('Password').fill(password);
  await excusing(/status of 40[13]/, async () => {
    await press(page, 'Sign in');
    await see(page.getByRole('alert'), answer);
  });
}

async function choose(page, current, password) {
  await page.getByLabel('Current password').fill(current);
  await page.getByLabel('New password').fill(password);
  await page.getByLabel('The same again').fill(password);
  await press(page, 'Set password and sign in');
}

await browse(async (caller, open) => {
  for (let tries = 0; tries < 3; tries++) await tryPassword(caller, 'mistaken', 'password is wrong');
  await tryPassword(caller, given.password, 'Your account is locked');
  await press(caller, 'Cannot get in?');
  await see(caller, 'Ask the help desk');

  const desk = await open();
  await signIn(desk, 'helpdesk1', given.labPassword);
  await press(desk, 'Users');
  await press(desk, 'Locked');
  await desk.locator('[aria-current]', { hasText: 'Locked' }).waitFor();
  await desk.getByRole('searchbox').fill('verrouillé');
  await desk.waitForURL(/q=/);
  await see(desk.getByRole('row', { name: 'Verrouillé, Un (*)' }), 'Locked');
  await look(desk, 'users');
  await press(desk, 'locked1');
  await see(desk.locator('#diagnosis'), 'Too many wrong passwords');
  assert.equal(await desk.locator('#failures dd').count(), 4);
  await look(desk, 'user-locked');

  await desk.getByLabel('Ticket').fill('T-42');
  await press(desk, 'Unlock');
  await see(desk, 'Nothing is in their way');
  await press(desk, 'Reset password…');
  await press(desk.getByRole('dialog'), 'Reset password');
  const oneTime = await desk.locator('#secret').textContent();
  await see(desk.locator('#diagnosis'), 'They must choose a new password');

  await tryPassword(caller, oneTime, 'must be changed');
  await excusing(/status of 422/, async () => {
    await choose(caller, oneTime, 'Short-pw-1');
    await see(caller.getByRole('alert'), /too short|at least 12/);
  });
  await look(caller, 'new-password');
  await choose(caller, oneTime, 'A longer one, at last: 1');
  await press(caller, 'Submit');
  await see(caller.locator('#state'), 'Finished');
  await see(caller.locator('#output'), String(given.uid));

  await desk.reload();
  await see(desk.locator('#jobs'), 'Finished');
  await press(desk, 'Make a reset link');
  await caller.goto(await desk.locator('#secret').textContent());
  await look(desk, 'user-helped');
  await look(caller, 'reset-link');
  await desk.goto('/users/admin1');
  await see(desk, 'only an administrator may act on them');
  assert.equal(await desk.locator('main button').count(), 0);
});
