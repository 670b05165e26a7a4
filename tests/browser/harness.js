// Drives Chromium for a test in tests/portal/. A console error or an axe-core violation fails the test.

import assert from 'node:assert/strict';
import { mkdirSync } from 'node:fs';
import axe from 'axe-core';
import { chromium } from 'playwright-core';

/** What the Rust side of the test handed over. `url` is the portal's. */
export const given = JSON.parse(process.env.NODEHOUSE_TEST_GIVEN);

const PATIENCE_MS = 120_000;
const DESK = { width: 1440, height: 900 };
const PHONE = { width: 390, height: 800 };
const screenshots = process.env.NODEHOUSE_TEST_SCREENSHOTS;

const errors = [];
let excused = [];

/** Runs `walk` with a page, and with a function that opens one for another person. */
export async function browse(walk) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
  const open = async (options = {}) => {
    const context = await browser.newContext({ baseURL: given.url, viewport: DESK, locale: 'en-GB', ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    context.on('weberror', (failure) => errors.push(failure.error().stack));
    context.on('console', (message) => {
      const isExcused = excused.some((pattern) => pattern.test(message.text()));
      if (message.type() === 'error' && !isExcused) errors.push(`${message.text()} (${message.location().url})`);
    });
    return context.newPage();
  };
  try {
    await walk(await open(), open);
    assert.deepEqual(errors, [], 'the console shows errors');
  } catch (failure) {
    console.error('Console errors:', errors);
    for (const page of browser.contexts().flatMap((context) => context.pages())) {
      console.error(`--- ${page.url()}\n${(await page.locator('body').ariaSnapshot()).slice(0, 6000)}`);
    }
    throw failure;
  } finally {
    await browser.close();
  }
}

/** Chromium logs every failed request. While `act` runs, those that match are expected: `/status of 422/`. */
export async function excusing(pattern, act) {
  excused.push(pattern);
  await act();
  excused = excused.filter((other) => other !== pattern);
}

export async function signIn(page, name, password) {
  await page.goto('/login');
  await page.getByLabel('Username').fill(name);
  await page.getByLabel('Password').fill(password);
  await page.getByRole('button', { name: 'Sign in' }).click();
  await page.getByRole('heading', { name: 'Dashboard' }).waitFor();
}

/** Waits until the page shows this text. */
export function see(within, text) {
  return within.getByText(text).filter({ visible: true }).first().waitFor();
}

export function press(within, name) {
  return within.getByRole('button', { name, exact: true }).or(within.getByRole('link', { name, exact: true })).first().click();
}

/** Waits until `holds`, which runs in the page, gives true. Playwright's own wait needs `eval`, which the portal forbids. */
export async function until(page, holds, argument) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await page.evaluate(holds, argument))) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${holds}`);
    await page.evaluate(() => new Promise(requestAnimationFrame));
  }
}

/** Waits until the focus is on what matches a selector. */
export function focusIsOn(page, selector) {
  return until(page, (selector) => document.activeElement.matches(selector), selector);
}

/** Runs in the page. Gives what invites a click, but is no stop of the Tab key. */
function forPointerOnly() {
  const CONTROLS = 'a[href], button, input, select, textarea, summary';
  // A sweep's runs are also in its list, and the terminal's links are text.
  const hasWay = (it) => it.closest(`${CONTROLS}, label:has(input), [tabindex="0"], #sweep-map, .xterm`);
  const isLeftOut = (it) => (it.matches(CONTROLS) ? it.tabIndex !== 0 : getComputedStyle(it).cursor === 'pointer' && !hasWay(it));
  return [...document.body.querySelectorAll('*')].filter((it) => it.checkVisibility() && isLeftOut(it)).map((it) => it.cloneNode().outerHTML);
}

/** Runs in the page. Says why the focus cannot be seen, if so. */
function faultOfFocus() {
  const it = document.activeElement;
  const { left, right, top, bottom } = it.getClientRects()[0];
  const over = document.elementFromPoint((left + right) / 2, (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2);
  const table = it.closest('.table');
  if (getComputedStyle(it).outlineStyle === 'none') return `${it.outerHTML} has no ring`;
  if (!it.contains(over)) return `${it.outerHTML} is under ${over?.cloneNode().outerHTML}`;
  return table && left - table.getBoundingClientRect().left < 3 ? `the ring of ${it.outerHTML} is cut off` : '';
}

/** Goes through the controls of `main` with Tab, and back. For a page that keeps still, and has no field for a date. */
export async function tabThrough(page) {
  const stops = await page.locator('main').locator('a[href], button, input, select, textarea, summary, [tabindex="0"]')
    .and(page.locator(':visible:not(:disabled, [type=radio]:not(:checked))')).elementHandles();
  assert.ok(stops.length > 1, 'there is nothing to go through');
  await page.getByRole('link', { name: 'Skip the menu' }).press('Enter');
  await focusIsOn(page, 'main');
  for (const [key, order] of [['Tab', stops], ['Shift+Tab', stops.toReversed().slice(1)]]) {
    for (const stop of order) {
      await page.keyboard.press(key);
      assert.equal(await stop.evaluate((it) => (it === document.activeElement ? '' : `${it.outerHTML} was passed over`)), '');
      assert.equal(await page.evaluate(faultOfFocus), '');
    }
  }
}

/**
 * Checks the page as it stands with axe-core, light and dark, that nothing is for the pointer only, and that it fits a phone.
 * With NODEHOUSE_TEST_SCREENSHOTS set to a folder, it also leaves three pictures there.
 */
export async function check(page, name) {
  if (screenshots) mkdirSync(screenshots, { recursive: true });
  const picture = (kind) => screenshots && page.screenshot({ path: `${screenshots}/${name}-${kind}.png`, fullPage: true });
  await page.waitForLoadState();
  await page.evaluate(axe.source);
  // Only colours differ in the dark.
  for (const [colorScheme, options] of [['dark', { runOnly: ['color-contrast', 'link-in-text-block'] }], ['light', {}]]) {
    await page.emulateMedia({ colorScheme });
    await picture(colorScheme);
    const violations = await page.evaluate(async (options) => {
      const { violations } = await window.axe.run({ ...options, resultTypes: ['violations'] });
      return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
    }, options);
    assert.deepEqual(violations, [], `${name}, ${colorScheme}`);
  }
  assert.deepEqual(await page.evaluate(forPointerOnly), [], `${name} cannot be used by keyboard`);
  await page.setViewportSize(PHONE);
  await picture('phone');
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is wider than a phone`);
  await page.setViewportSize(DESK);
}
