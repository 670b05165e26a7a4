// Runs a cell.

import { connect, openApps } from './apps-harness.js';
import { browse, given, see } from './harness.js';

await browse(async (page) => {
  await openApps(page);
  const lab = await connect(page);
  await lab.locator('.jp-LauncherCard[data-category=Notebook]').first().click();
  // A cell that is run before its kernel has answered stays as it is.
  await lab.getByRole('button', { name: /^Python.* \| Idle$/ }).waitFor();
  await lab.locator('.jp-Cell .cm-content').fill(given.cell);
  await lab.keyboard.press('Shift+Enter');
  await see(lab.locator('.jp-OutputArea'), given.output);
});
