// What the tests of launched apps share.

import { given, press, signIn } from './harness.js';

/** Presses Connect on a card, once it is there, and gives the app's tab. */
export async function connect(page) {
  const [tab] = await Promise.all([page.context().waitForEvent('page'), press(page, 'Connect')]);
  return tab;
}

export async function openApps(page) {
  await signIn(page, 'user1', given.password);
  await press(page, 'Apps');
}
