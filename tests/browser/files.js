// A researcher's day with files, and another account that reaches none of them.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { browse, check, excusing, focusIsOn, given, press, see, signIn, tabThrough, until } from './harness.js';

const { folder, desktop } = given;
const PDF = '%PDF-1.1\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n' +
  '3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]>>endobj\ntrailer<</Root 1 0 R>>\n';
const SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="80" height="60"><script>localStorage.ran = 1</script><circle cx="40" cy="30" r="25"/></svg>';

const read = (name) => fs.readFileSync(`${folder}/${name}`, 'utf8');
const exists = (name) => fs.existsSync(`${folder}/${name}`);
const parts = () => fs.readdirSync(folder).filter((name) => name.startsWith('.nodehouse-part-'));
const visit = (page, name = '') => page.goto(`/files?${new URLSearchParams({ path: `${folder}/${name}` })}`);
const dialog = (page) => page.locator('dialog[open]').last();
const entry = (page, name) => page.locator('#listing').getByRole('link', { name, exact: true });

function put(name, content) {
  const path = Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(name)]);
  fs.writeFileSync(path, content);
  fs.chownSync(path, given.uid, given.uid);
}

async function choose(page, ...names) {
  await page.getByLabel('Select all on this page').check();
  await page.getByLabel('Select all on this page').uncheck();
  for (const name of names) await page.getByLabel(`Select ${name}`, { exact: true }).check();
}

async function answer(page, label, value, button) {
  await dialog(page).getByLabel(label, { exact: true }).fill(value);
  await press(dialog(page), button);
}

/** As from the desktop: Chromium reads these paths itself. */
async function drop(page, ...names) {
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files: names.map((name) => `${desktop}/${name}`), dragOperationsMask: 1 };
  for (const type of ['dragEnter', 'dragOver', 'drop']) await session.send('Input.dispatchDragEvent', { type, x: 600, y: 250, data });
}

async function upload(page) {
  await visit(page);
  await see(page, 'Drop files or folders here');
  await see(page, '95 GB of 100 GB used');
  await check(page, 'files-empty');
  fs.mkdirSync(`${desktop}/결과/empty`, { recursive: true });
  fs.writeFileSync(`${desktop}/결과/a #b%20?.txt`, 'inside');
  fs.writeFileSync(`${desktop}/run.sh`, '\uFEFF#!/bin/sh\r\necho "ran in $PWD"\r\n');
  await drop(page, '결과', 'run.sh');
  await entry(page, 'run.sh').waitFor();
  assert.ok(read('결과/a #b%20?.txt') === 'inside' && exists('결과/empty'));

  // The connection goes after the first chunk, and then the page.
  const content = randomBytes(33 * 1024 * 1024);
  fs.writeFileSync(`${desktop}/data.bin`, content);
  put('data.bin', 'old');
  const offsets = [];
  let isCut = true;
  await page.route('**/api/v1/files/uploads/*', (route) => {
    const offset = route.request().headers()['upload-offset'];
    if (offset && offset !== '0' && isCut) return route.abort();
    if (offset) offsets.push(Number(offset));
    return route.continue();
  });
  await excusing(/status of 412|ERR_FAILED/, async () => {
    await drop(page, 'data.bin');
    await press(dialog(page), 'Replace');
    await see(page, 'waiting for the connection');
    await check(page, 'files-uploading');
    assert.equal(read('data.bin'), 'old');
    page.once('dialog', (leaving) => leaving.accept());
    await page.reload();
    isCut = false;
    await page.locator('#chosen-files').setInputFiles(`${desktop}/data.bin`);
    await press(dialog(page), 'Replace');
    await see(page, 'Uploaded 1 file');
  });
  await page.unrouteAll();
  assert.deepEqual([offsets, parts()], [[0, 32 * 1024 * 1024], []]);
  assert.ok(content.equals(fs.readFileSync(`${folder}/data.bin`)));
}

async function tidy(page) {
  put(Buffer.from([0xff, 0x41]), 'odd');
  put('two\r\nlines', '');
  put('<img src=x onerror=alert(1)>', '');
  put('.hidden', '');
  await visit(page);
  await see(page, 'and 1 hidden');
  await press(page, 'Favourite');
  await see(page, 'Favourites');
  await choose(page, 'run.sh');
  await check(page, 'files');
  // So low that the rows scroll beneath the buttons for what is selected.
  const desk = page.viewportSize();
  await page.setViewportSize({ ...desk, height: 160 });
  await tabThrough(page);
  await page.setViewportSize(desk);
  await page.getByLabel('Hidden files').check();
  await page.getByLabel('Filter by name').fill('.h*');
  await entry(page, 'run.sh').waitFor({ state: 'detached' });
  await entry(page, '.hidden').waitFor();
  await visit(page);

  await press(page, 'Rename \\xFFA');
  await excusing(/status of 409/, async () => {
    await answer(page, 'New name', 'run.sh', 'Rename');
    await see(dialog(page), 'that name is taken');
  });
  await answer(page, 'New name', 'plain.txt', 'Rename');
  await entry(page, 'plain.txt').waitFor();
  await focusIsOn(page, '#listing tr');
  await press(page, 'New folder');
  await answer(page, 'Folder name', 'old', 'Create');
  await entry(page, 'old').waitFor();

  await choose(page, 'plain.txt', '결과');
  await press(page, 'Move');
  await press(dialog(page), 'old');
  await see(dialog(page), 'This folder is empty');
  await check(page, 'files-picker');
  await press(dialog(page), 'Move here');
  await entry(page, 'plain.txt').waitFor({ state: 'detached' });
  assert.equal(read('old/plain.txt'), 'odd');

  await choose(page, 'old');
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download')]);
  assert.ok(download.suggestedFilename() === 'old.zip' && fs.readFileSync(await download.path()).includes('old/plain.txt'));
  await press(page, 'Pack');
  await press(dialog(page), 'Pack');
  await press(page, 'Unpack old.tar.gz');
  await entry(page, 'old (2)').click();
  await entry(page, 'plain.txt').waitFor();
  await focusIsOn(page, '#listing');
  await page.goBack();

  await choose(page, 'run.sh');
  await press(page, 'Permissions');
  await dialog(page).getByLabel('Owner may run').check();
  await check(page, 'files-permissions');
  await press(dialog(page), 'Apply');
  await see(page, 'rwxr--r--');
  for (const [name, mode] of [['open', 0o604], ['closed', 0o600]]) fs.writeFileSync(`${folder}/${name}`, '', { mode });
  for (const name of ['open', 'closed']) fs.chownSync(`${folder}/${name}`, fs.statSync(folder).uid, fs.statSync(folder).gid);
  await page.reload();
  await choose(page, 'open', 'closed');
  await press(page, 'Permissions');
  await dialog(page).getByLabel('Group may read').check();
  await press(dialog(page), 'Apply');
  for (const mode of ['rw-r--r--', 'rw-r-----']) await see(page.getByRole('row', { name: mode.endsWith('r--') ? 'Select open' : 'Select closed' }), mode);

  // Root's, in a folder of root's, so it stays.
  fs.mkdirSync(`${folder}/old/locked/in`, { recursive: true });
  await choose(page, 'old', 'two\\r\\nlines');
  await press(page, 'Delete');
  await see(dialog(page), 'Delete old and two\\r\\nlines?');
  await press(dialog(page), 'Delete');
  await see(page, 'locked/in: permission denied');
  assert.ok(!exists('two\r\nlines') && !exists('old/plain.txt'));

  put('vast', '');
  fs.truncateSync(`${folder}/vast`, 2 ** 40);
  await page.reload();
  await choose(page, 'vast');
  await press(page, 'Pack');
  await press(dialog(page), 'Pack');
  await see(page, 'of 1 TB');
  await page.reload();
  await see(page, 'of 1 TB');
  await check(page, 'files-operations');
  await press(page, 'Cancel');
  await press(page, 'Dismiss');
  await page.locator('#activity').waitFor({ state: 'hidden' });
}

async function look(page) {
  put('solver.log', '');
  fs.truncateSync(`${folder}/solver.log`, 10 * 2 ** 30);
  fs.appendFileSync(`${folder}/solver.log`, '\n\x1b[32mstep 1\x1b[0m 수렴\n');
  await visit(page, 'solver.log');
  await see(page, 'step 1 수렴');
  await page.getByLabel('Follow as it grows').check();
  fs.appendFileSync(`${folder}/solver.log`, 'step 2\n');
  await see(page, 'step 2');
  await check(page, 'file-text');
  put('next.log', 'a new run\n');
  await excusing(/status of 416/, async () => {
    fs.renameSync(`${folder}/next.log`, `${folder}/solver.log`);
    await see(page, 'a new run');
    fs.writeFileSync(`${folder}/solver.log`, 'rewritten in place, and longer\n');
    await see(page, /^rewritten in place/);
  });

  put('table.csv', Array.from({ length: 50_000 }, (_, row) => `row ${row}\n`).join(''));
  await visit(page, 'table.csv');
  await see(page, 'row 0');
  const first = await page.locator('#text').textContent();
  await press(page, 'Later');
  await see(page, 'row 49999');
  assert.equal(first + (await page.locator('#text').textContent()), read('table.csv'));

  await visit(page, 'vast');
  await see(page, 'not text');
  put('plot.svg', SVG);
  await visit(page, 'plot.svg');
  await until(page, () => document.querySelector('.picture img').naturalWidth === 80);
  await check(page, 'file-picture');
  const source = await page.locator('.picture img').getAttribute('src');
  await Promise.all([page.waitForEvent('download'), page.evaluate((url) => location.assign(url), source)]);
  assert.equal(await page.evaluate(() => localStorage.ran), undefined);
  put('paper.pdf', PDF);
  const [pdf] = await Promise.all([page.waitForResponse(/preview=true/), visit(page, 'paper.pdf')]);
  assert.equal(pdf.headers()['content-type'], 'application/pdf');
}

async function editAndSubmit(page) {
  const type = async (text) => {
    await page.getByRole('textbox', { name: 'Text' }).press('Control+End');
    await page.keyboard.type(text);
    await see(page, 'Not saved');
    await page.keyboard.press('Control+s');
  };
  const saved = () => page.getByText('Saved', { exact: true }).waitFor();
  put('mixed.txt', 'a\r\nb\nc\rd');
  await visit(page, 'mixed.txt');
  await press(page, 'Edit');
  await type('e');
  await saved();
  assert.equal(read('mixed.txt'), 'a\r\nb\nc\rde');
  put('latin.txt', Buffer.from([0x47, 0xf6, 0x0a]));
  await visit(page, 'latin.txt');
  await press(page, 'Edit');
  await see(page, 'not text in UTF-8');

  await visit(page, 'run.sh');
  await press(page, 'Edit');
  await type('echo edited\n');
  await saved();
  assert.equal(read('run.sh'), '\uFEFF#!/bin/sh\r\necho "ran in $PWD"\r\necho edited\r\n');
  assert.equal(fs.statSync(`${folder}/run.sh`).mode & 0o777, 0o744);
  put('run.sh', 'theirs');
  await excusing(/status of 412/, async () => {
    await type('echo mine');
    await see(page, 'was changed since it was read');
  });
  await check(page, 'file-editor');
  assert.equal(read('run.sh'), 'theirs');
  await press(page, 'Overwrite with mine');
  await saved();

  await press(page, 'Submit as job');
  await page.locator('.field', { hasText: 'Working folder' }).getByRole('button').waitFor();
  await page.waitForLoadState();
  await page.locator('.field', { has: page.locator('[name=stdout]') }).getByRole('button').click();
  await dialog(page).getByRole('button', { name: 'run.sh' }).waitFor();
  await answer(page, 'File name', 'job.out', 'Choose');
  await until(page, (path) => document.querySelector('[name=stdout]').value === path, `${folder}/job.out`);
  await check(page, 'new-job-from-script');
  await press(page, 'Submit');
  await see(page, `ran in ${folder}`);
  await press(page, 'Open folder');
  await entry(page, 'job.out').waitFor();
}

await browse(async (page, open) => {
  await signIn(page, 'user1', given.password);
  await see(page, 'Nearly full');
  await check(page, 'dashboard-storage');
  for (const step of [upload, tidy, look, editAndSubmit]) await step(page);

  const other = await open();
  await signIn(other, 'user2', given.password);
  for (const name of ['', 'run.sh']) {
    await visit(other, name);
    await see(other, 'permission denied');
  }
  await see(other, 'free of');
  await check(other, 'files-denied');
  assert.equal(await other.getByText('Favourites').count(), 0);
});
