// The first minutes with `nodehouse up`. Jobs wait for files that this script makes, so each state can be seen.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { browse, check, given, press, see, until } from './harness.js';

const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;
const release = (file) => writeFileSync(`${given.folder}/${file}`, '');

await browse(async (page) => {
  const [state, output] = [page.locator('#state'), page.locator('#output')];
  let loads = 0;
  page.on('load', () => (loads += 1));

  await page.goto(given.link);
  await see(page, 'You have run nothing yet');
  await check(page, 'dashboard-empty');

  await press(page, 'New job');
  await page.getByLabel('Command', { exact: true }).fill('hostname');
  await press(page, 'Submit');
  await see(state, 'Finished');
  await see(output, given.hostname);

  await page.goto('/jobs/new');
  await page.getByLabel('Command', { exact: true }).fill(
    `echo "case * begins"\nif [ * = 600 ]; then\n  ${waitFor('more')}; echo 한국어 日本語 Русский; ${waitFor('end')}\nfi`,
  );
  await page.getByLabel('Sweep').check();
  await page.getByLabel('Last value').fill('1,000');
  await page.getByLabel('Replace * with the value').check();
  await page.getByLabel('Working folder').fill(given.folder);
  await page.getByLabel('Name', { exact: true }).fill('cases');
  await page.getByLabel('Most cores at once').fill('1');
  for (const text of ['1,000 runs', 'case 1 begins', 'case 1000 begins']) await see(page.locator('#preview'), text);
  await check(page, 'new-job');
  await press(page, 'Submit');

  await see(page, '599 of 1,000 finished');
  const loadsBefore = loads;
  await see(state, 'Running');
  await see(output, 'case 600 begins');
  assert.equal(await page.locator('#sweep-map .ok').count(), 599);
  await check(page, 'job-running');

  // What the viewer has selected, typed and scrolled to outlasts an update.
  await page.setViewportSize({ width: 1440, height: 500 });
  await page.getByLabel('Go to value').fill('12');
  const held = () => [document.activeElement.name, document.activeElement.value, getSelection().toString(), scrollY];
  await page.evaluate(() => scrollTo(0, 150));
  const typing = await page.evaluate(held);
  await page.evaluate(() => new Promise((resolve) => document.addEventListener('refreshed', resolve)));
  assert.deepEqual(await page.evaluate(held), typing);
  await output.selectText();
  release('more');
  await see(output, '한국어 日本語 Русский');
  assert.match(await page.evaluate(() => getSelection().toString()), /^case 600 begins/);

  // A hidden tab closes its stream, and catches up when it is shown.
  const setHidden = (value) => {
    Object.defineProperty(document, 'hidden', { value, configurable: true });
    document.dispatchEvent(new Event('visibilitychange'));
  };
  const closed = page.waitForEvent('requestfailed', (request) => request.url().includes('/events'));
  await page.evaluate(setHidden, true);
  await closed;
  const requests = [];
  page.on('request', (request) => requests.push(request.url()));
  release('end');
  const api = `/api/v1${new URL(page.url()).pathname}`;
  while ((await (await page.request.get(api)).json()).subtasks.finished < 700) await page.evaluate(() => new Promise(requestAnimationFrame));
  assert.deepEqual(requests.filter((url) => !url.includes('/output')), []);
  await page.evaluate(setHidden, false);

  await see(page, '1,000 of 1,000 finished');
  await see(state, 'Finished');
  await page.getByTitle('77: finished', { exact: true }).click();
  await see(output, 'case 77 begins');
  await page.getByLabel('Go to value').press('Enter');
  await see(output, 'case 12 begins');
  await until(page, () => !document.body.dataset.topics.includes('seconds'));
  assert.equal(loads, loadsBefore, 'the page was loaded again');
});
