// Types into a window, copies both ways, and resizes.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { connect, openApps } from './apps-harness.js';
import { browse, check, focusIsOn, given, press, see, until } from './harness.js';

const PATIENCE_MS = 120_000;
// The window opens in the middle of whatever size the screen has at that moment.
const IN_TERMINAL = { x: 540, y: 380 };

/** Types a command into the desktop's terminal until it has taken it, and gives its output. */
async function output(desktop, command, name) {
  const [file, deadline] = [`${given.folder}/${name}`, Date.now() + PATIENCE_MS];
  while (!existsSync(file)) {
    assert.ok(Date.now() < deadline, `the desktop did not run ${command}`);
    await desktop.locator('canvas').click({ position: IN_TERMINAL });
    await desktop.keyboard.press('Control+u');
    await desktop.keyboard.type(`cd ${given.folder}; ${command} >new && mv new ${name}\n`);
    await desktop.waitForTimeout(500);
  }
  return readFileSync(file, 'utf8').trim();
}

function fillsWindow() {
  const [canvas, place] = [document.querySelector('canvas'), document.querySelector('main')];
  return canvas.width === place.clientWidth && Math.abs(canvas.height - place.clientHeight) <= 1;
}

await browse(async (page) => {
  await openApps(page);
  const desktop = await connect(page);
  await see(desktop, 'Connected');
  await until(desktop, fillsWindow);
  assert.equal(await output(desktop, 'whoami', 'name'), given.account);
  await output(desktop, 'printenv DISPLAY', 'display');

  await desktop.keyboard.press('Control+Alt+Shift');
  await focusIsOn(desktop, '#open-clipboard');
  for (let stop = 0; stop < 3; stop += 1) await desktop.keyboard.press('Tab');
  await focusIsOn(desktop, 'canvas');

  await press(desktop, 'Clipboard');
  await desktop.getByRole('textbox').fill('결과 from the browser');
  await check(desktop, 'desktop-clipboard');
  await press(desktop, 'Done');
  await until(desktop, fillsWindow);
  assert.equal(await output(desktop, 'xclip -o -selection clipboard', 'pasted'), '결과 from the browser');
  await output(desktop, 'printf back | xclip -selection clipboard', 'copied');
  await until(desktop, () => document.querySelector('textarea').value === 'back');

  await desktop.setViewportSize({ width: 1000, height: 700 });
  await until(desktop, fillsWindow);
  await see(desktop, /3 h 5\d min left|4 h 0 min left/);
  await check(desktop, 'desktop');
});
