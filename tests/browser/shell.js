// The terminal, with real programs in it, for two people with accounts of their own.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

const pane = (page) => page.locator('.pane:visible');
const screen = (page) => pane(page).locator('.xterm-rows');
const attached = (page) => page.locator('.pane[data-status=attached]:visible').waitFor();

/** Types a line, and waits for some text that is not in the line itself. */
async function enter(page, line, expected) {
  await page.keyboard.insertText(line);
  await page.keyboard.press('Enter');
  if (expected) await see(screen(page), expected);
}

async function reload(page) {
  await page.reload();
  await attached(page);
}

async function basics(page) {
  await press(page, 'Shell');
  await attached(page);
  await enter(page, 'PS1="ready\\$ "; clear; echo I am $(id -un)', 'I am user1');
  await enter(page, 'seq -f "row %g." 500', 'row 500.');
  await enter(page, `printf '\\e[38;2;255;170;17m%s\\e[m\\n' colour$((1+1))`, 'colour2');

  // A Korean syllable, as an input method composes it.
  const devTools = await page.context().newCDPSession(page);
  await page.keyboard.type('echo ');
  for (const text of ['ㅎ', '하', '한']) await devTools.send('Input.imeSetComposition', { text, selectionStart: 1, selectionEnd: 1 });
  await devTools.send('Input.insertText', { text: '한' });
  await see(screen(page), 'echo 한');
  await enter(page, '$((2+3)) 日本語 привет', '한5 日本語 привет');

  await reload(page);
  const colour = await screen(page).getByText('colour2').evaluate((it) => getComputedStyle(it).color);
  assert.equal(colour, 'rgb(255, 170, 17)');
  await see(screen(page), '한5 日本語 привет');
  await see(page, 'To leave it by keyboard, press Ctrl+Shift+F.');
  await page.keyboard.press('Control+Shift+F');
  await page.keyboard.type('row 17.');
  await see(page, '1 of 1');
  await see(screen(page), 'row 17.');
  await check(page, 'shell');
  await page.keyboard.press('Escape');
}

async function clickOn(page, text, clickCount = 1) {
  let box;
  // A row that is drawn anew between being found and being measured has none.
  while (!box) box = await screen(page).getByText(text).last().boundingBox();
  const { x, y, height } = box;
  // xterm.js looks for links only when the pointer comes to another row.
  await page.mouse.move(x + 12, y + 5 * height);
  await page.mouse.move(x + 12, y + height / 2, { steps: 3 });
  if (text.startsWith('http')) await pane(page).locator('.xterm-cursor-pointer').waitFor();
  await page.mouse.click(x + 12, y + height / 2, { clickCount });
}

async function copyingAndLinks(page) {
  for (const [number, keys] of ['Control+Shift+C', 'Control+C'].entries()) {
    await enter(page, `clear; echo word$((${number}+10))`, `word1${number}`);
    await clickOn(page, `word1${number}`, 2);
    await page.keyboard.press(keys);
    await page.keyboard.type('echo pasted-');
    await page.keyboard.press('Control+Shift+V');
    await see(screen(page), `pasted-word1${number}`);
    await page.keyboard.press('Enter');
  }
  await enter(page, `clear; echo ${given.url}/$(echo healthz)`, '/healthz');
  // Drawing the prompt would take the link from under the pointer.
  await see(screen(page), 'ready$');
  const [opened] = await Promise.all([page.context().waitForEvent('page'), clickOn(page, `${given.url}/healthz`)]);
  await see(opened, 'ok');
  await opened.close();
}

async function resizingAndFloods(page) {
  await page.setViewportSize({ width: 1000, height: 500 });
  const rows = screen(page).locator('> div');
  await rows.nth(35).waitFor({ state: 'detached' });
  await enter(page, 'clear; echo size $(stty size)', `size ${await rows.count()} `);
  await page.setViewportSize({ width: 1440, height: 900 });
  await enter(page, 'clear; seq 1000000000', /^\d{6}/);
  await page.keyboard.press('Control+C');
  await see(screen(page), 'ready$');
  await enter(page, 'clear; echo after$((3+4))', 'after7');
}

async function fullScreenPrograms(page) {
  await enter(page, 'vim -u NONE -N -n notes.txt', '[New]');
  await page.keyboard.type('ifirst line\nthird line');
  await see(screen(page), 'third line');
  await reload(page);
  await see(screen(page), 'third line');
  await page.keyboard.press('Home');
  await page.keyboard.type('second line\n');
  await page.keyboard.press('Control+C');
  await page.keyboard.type(':wq\n');
  await see(screen(page), 'after7');
  await enter(page, 'paste -sd, notes.txt; rm notes.txt', 'first line,second line,third line');

  await enter(page, `tmux -S '${given.folder}/tmux' new htop \\; set mouse on`, 'F10Quit');
  await reload(page);
  await see(screen(page), 'Load average');
  if (process.env.NODEHOUSE_TEST_SCREENSHOTS) await page.screenshot({ path: `${process.env.NODEHOUSE_TEST_SCREENSHOTS}/shell-htop.png` });
  // The mouse still reaches the program.
  await clickOn(page, 'Quit');
  await see(screen(page), '[exited]');
}

async function aRestartOfTheHead(page) {
  await enter(page, 'clear; KEPT=8; echo before$KEPT', 'before8');
  await excusing(/WebSocket connection|ERR_CONNECTION/, async () => {
    writeFileSync(given.restart, '');
    await see(pane(page), 'Reconnecting');
    await attached(page);
  });
  await enter(page, 'echo after$KEPT', 'after8');
  await see(screen(page), 'before8');
}

async function tabs(page) {
  await page.goto(`/shell?${new URLSearchParams({ folder: given.folder })}`);
  await attached(page);
  await enter(page, 'echo "in <$PWD>"', `in <${given.folder}>`);
  await reload(page);
  assert.equal(await page.locator('#tabs li').count(), 2);
  await press(page, '1: node1');
  await see(screen(page), 'after8');
  await press(page, 'Close shell 2: node1');
  await press(page.getByRole('dialog'), 'Close shell');
  await page.locator('#tabs li').nth(1).waitFor({ state: 'detached' });

  await page.goto(`/clusters/default/jobs/${given.job}`);
  await press(page, 'Shell on node');
  await attached(page);
  await enter(page, 'echo job is $NODEHOUSE_JOB_ID', `job is ${given.job}`);
  await page.request.post(`/api/v1/clusters/default/jobs/${given.job}/cancel`);
  await see(pane(page), `ended with job ${given.job}`);
  await check(page, 'shell-ended');
  await press(page, 'Close tab');
  await see(screen(page), 'after8');
}

async function someoneElse(page, url) {
  await signIn(page, 'user2', given.password);
  await page.goto(url);
  await see(page, 'No shell is open');
  await check(page, 'shell-none');
  await excusing(/handshake.*404/, async () => {
    const outcome = await page.evaluate((id) => new Promise((resolve) => {
      const socket = new WebSocket(`ws://${location.host}/api/v1/shells/${id}/socket`);
      [socket.onopen, socket.onclose] = [() => resolve('open'), () => resolve('refused')];
    }), url.split('#')[1]);
    assert.equal(outcome, 'refused');
    await press(page, 'Open a shell');
    await attached(page);
  });
  await enter(page, 'echo I am $(id -un); exit', 'I am user2');
  await press(page, 'Close tab');
  await excusing(/status of 403/, async () => {
    await page.goto(`/shell?job=${given.job}`);
    await see(page, 'can open a shell in it');
  });
  await check(page, 'shell-refused');
  // A page of another site links to a shell.
  await page.goto(`data:text/html,<a href="${given.url}/shell?folder=/tmp">link</a>`);
  await press(page, 'link');
  await see(page, "Another site's link asks for a shell in /tmp");
  assert.deepEqual((await (await page.request.get('/api/v1/shells')).json()).items, []);
}

await browse(async (page, open) => {
  await signIn(page, 'user1', given.password);
  for (const step of [basics, copyingAndLinks, resizingAndFloods, fullScreenPrograms, aRestartOfTheHead, tabs]) await step(page);
  await someoneElse(await open(), page.url());

  const second = await page.context().newPage();
  await second.goto(page.url());
  await see(pane(page), 'shown in another window');
  await press(page, 'Show it here');
  await attached(page);
  await press(second, 'Sign out');
  await see(pane(page), 'Your sign-in has ended');
});
