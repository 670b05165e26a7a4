// The catalogue, and a card through each of its states.

import assert from 'node:assert/strict';
import { connect, openApps } from './apps-harness.js';
import { browse, check, excusing, given, press, see } from './harness.js';

async function launch(page, command, limit) {
  await press(page, 'Web server');
  await page.getByLabel('Command').fill(command);
  await page.getByLabel('Time limit').fill(limit);
  await press(page, 'Launch');
  await page.getByRole('heading', { name: 'Your launches' }).waitFor();
}

await browse(async (page, open) => {
  await openApps(page);
  await page.getByRole('link', { name: 'JupyterLab' }).waitFor();
  assert.equal(await page.getByRole('link', { name: 'RStudio' }).count(), 0);
  await check(page, 'apps-catalogue');

  await launch(page, 'no-such-server', '1h');
  await see(page, 'no-such-server: command not found');
  await check(page, 'apps-failed');

  await launch(page, given.server, '5min');
  await see(page, /It ends in .* Save your work/);
  await launch(page, given.server, '2h');
  await see(page.getByRole('form', { name: 'job 3' }), 'Queued');
  const tab = await connect(page);
  await see(tab, 'Served from the root');
  const address = tab.url();
  assert.match(address, /^http:\/\/[0-9a-f]{16}\.localhost:\d+\/$/);
  await page.bringToFront();
  await see(page.locator('#going'), 'command: no-such-server');
  await check(page, 'apps-cards');
  await press(page, 'Launch again');
  assert.equal(await page.getByLabel('Command').inputValue(), 'no-such-server');
  await page.goBack();
  await press(page.getByRole('form', { name: 'job 2' }), 'Log');
  await see(page, 'listening');
  await check(page, 'apps-log');
  await press(page, 'Go to its app');

  // A bookmark leads through the sign-in, and a portal under another of this machine's names works as well.
  const fresh = await open();
  await fresh.goto(address);
  await fresh.getByLabel('Username').fill('user1');
  await fresh.getByLabel('Password').fill(given.password);
  await press(fresh, 'Sign in');
  await see(fresh, 'Served from the root');
  const tunnelled = await open({ baseURL: given.url.replace('127.0.0.1', 'localhost') });
  await openApps(tunnelled);
  await see(await connect(tunnelled), 'Served from the root');

  const card = page.getByRole('form', { name: 'job 2' });
  await press(card, 'Stop…');
  await press(page, 'Stop app');
  await press(card, 'Dismiss');
  await card.waitFor({ state: 'detached' });
  await see(page.getByRole('form', { name: 'job 3' }), /1 h 59 min left|2 h left/);
  await excusing(/status of 404/, async () => {
    await tab.reload();
    await see(tab, 'You have no launch');
  });
  await check(tab, 'apps-gone');
});
