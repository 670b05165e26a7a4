// Charts, the heat map and reports, of two real nodes and their jobs.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { browse, check, focusIsOn, given, press, see, signIn, until } from './harness.js';

const figure = (page, title) => page.locator('figure', { has: page.locator('figcaption', { hasText: new RegExp(`^${title}$`) }) });

/** Drags across a chart between two fractions of its width. */
async function drag(page, chart, from, to) {
  const { x, y, width } = await chart.locator('.u-over').boundingBox();
  await page.mouse.move(x + width * from, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + 30, { steps: 4 });
  await page.mouse.up();
}

await browse(async (page, open) => {
  await signIn(page, 'operator1', given.password);
  await see(page.locator('#cores-chart .u-legend'), 'Cores in use');
  await see(page.locator('#map'), '2 nodes, from 0 to 1.');
  await page.getByLabel('Metric of the heat map').selectOption('GPU busy');
  await see(page.locator('#map'), 'from 73 % to 73 %');
  await check(page, 'dashboard-charts');

  await press(page, 'Charts');
  await see(figure(page, 'GPU'), '73 %');
  await drag(page, figure(page, 'Cores in use'), 0.8, 0.999);
  await page.getByRole('button', { name: 'Undo zoom' }).waitFor();
  const zoomed = new URL(page.url()).searchParams;
  assert.ok(Math.abs((Date.parse(zoomed.get('to')) - Date.parse(zoomed.get('from'))) / 1000 - 716) < 60, page.url());
  await page.reload();
  await see(figure(page, 'GPU'), '73 %');
  await check(page, 'charts');
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download CSV')]);
  assert.match(readFileSync(await download.path(), 'utf8'), /^\ufefftime,cores_in_use,cores,.*\n(.*\n)*\S+Z,1,6,/);
  await press(page, 'Undo zoom');
  await page.getByRole('button', { name: '1 h', pressed: true }).waitFor();
  await focusIsOn(page, 'chart-set');

  // The same by keyboard.
  const cores = figure(page, 'Cores in use');
  await cores.getByRole('application').press('End');
  await see(cores.locator('.u-legend'), /\d{4}, \d\d:\d\d/);
  await page.keyboard.press('2');
  await see(cores.locator('.u-off'), 'Cores');
  await page.keyboard.press('+');
  const byKey = new URL(page.url()).searchParams;
  assert.ok(Math.abs((Date.parse(byKey.get('to')) - Date.parse(byKey.get('from'))) / 1000 - 900) < 60, page.url());
  await press(page, 'Undo zoom');
  await page.getByRole('button', { name: '1 h', pressed: true }).waitFor();

  await page.getByLabel('One node').fill('cn');
  await see(page, 'You can see no node named "cn".');
  await page.getByLabel('One node').fill('cn1');
  await see(figure(page, 'Cores in use').locator('.u-legend'), /^2$/);
  assert.ok(await figure(page, 'GPU').isHidden());
  await page.goto('/charts?to=2020-01-02T00:00:00Z&from=2020-01-01T00:00:00Z');
  await page.locator('.plot[data-empty]').first().waitFor();
  await check(page, 'charts-empty');

  await press(page, 'Heat map');
  await page.getByLabel('Metric').selectOption('Cores');
  await see(page, '2 nodes, from 2 to 4.');
  await page.getByRole('application', { name: 'Heat map' }).focus();
  for (const key of ['ArrowRight', 'ArrowRight']) await page.keyboard.press(key);
  await see(page, 'gpu1: 4');
  await check(page, 'heat-map');
  await page.keyboard.press('Enter');
  await see(page.locator('#devices'), 'NVIDIA A100-SXM4-40GB MIG 3g.20gb');
  await see(figure(page, 'GPU'), '73 %');
  await check(page, 'node-charts');

  await figure(page, 'Load').locator('.u-over').click();
  await page.waitForURL('**/logs?*');
  const asked = new URL(page.url()).searchParams;
  assert.equal(asked.get('node'), 'gpu1');
  assert.equal(Date.parse(asked.get('to')) - Date.parse(asked.get('from')), 6000);

  await page.goto('/reports');
  await see(page.locator('#usage'), 'user1');
  await see(page.locator('#waste'), 'idle');
  await figure(page, 'Core-hours').locator('canvas').waitFor();
  await press(page.locator('#usage'), 'Group');
  await see(page.locator('#usage'), 'fast');
  await check(page, 'reports');
  await page.getByLabel('From').fill('2999-01-01');
  await see(page, 'The period must end after it begins.');
  await press(page, 'Last month');
  await page.getByLabel('Only this project').fill('none');
  await see(page, 'Nothing ran in this period');
  await check(page, 'reports-empty');

  const owner = await open();
  await signIn(owner, 'user1', given.password);
  await owner.goto(`/clusters/main/jobs/${given.job}`);
  await see(figure(owner, 'Cores'), 'Cores busy');
  // The page refreshes each second, and must leave its charts alone.
  await figure(owner, 'Cores').locator('canvas').evaluate((canvas) => {
    document.addEventListener('refreshed', () => (window.isKept = canvas.isConnected));
  });
  await until(owner, () => window.isKept);
  await check(owner, 'job-charts');
  await press(owner, 'Reports');
  await owner.getByRole('heading', { name: 'My usage' }).waitFor();
  await see(owner.locator('#usage'), 'wings');
});
