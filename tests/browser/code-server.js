// Opens a file.

import { connect, openApps } from './apps-harness.js';
import { browse, excusing, see } from './harness.js';

await browse(async (page) => {
  await openApps(page);
  // What the editor logs about itself is not the portal's concern.
  await excusing(/./, async () => {
    const editor = await connect(page);
    await editor.addLocatorHandler(editor.getByRole('button', { name: /Yes, I trust/ }), (button) => button.click());
    await editor.getByRole('treeitem', { name: 'notes.txt' }).click();
    await see(editor.locator('.monaco-editor'), /The\ssolver\sconverged/);
    await editor.close();
  });
});
