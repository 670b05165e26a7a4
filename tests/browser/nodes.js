// Templates, an import, actions on many nodes, groups, and a command on all nodes.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { browse, check, excusing, focusIsOn, given, press, see, tabThrough } from './harness.js';

const agents = [];
process.on('exit', () => agents.forEach((agent) => agent.kill()));

await browse(async (page) => {
  const label = (name) => page.getByLabel(name, { exact: true }).filter({ visible: true });
  const row = (name) => page.getByRole('row', { name });
  await page.goto(given.link);
  await see(page, 'Let a node join.');
  await check(page, 'first-steps');
  await press(page, 'Do this next');

  await press(page, 'Templates');
  await check(page, 'node-templates-empty');
  await press(page, 'Make the first');
  await label('Name').fill('standard');
  await label('Groups').fill('cpu');
  await label('Naming series').fill('cn01');
  await label('Provisioning script').fill('echo "Setting up $NODEHOUSE_NODE <b>"\nseq 3');
  await label('Health check').fill('[ $NODEHOUSE_NODE != cn02 ] || { echo No scratch disk; exit 1; }');
  await excusing(/status of 422/, async () => {
    await press(page, 'Save');
    await see(page, 'is no naming series');
  });
  await check(page, 'node-template');
  await label('Naming series').fill('cn%01%');
  await press(page, 'Save');
  await see(row('standard'), '0 nodes');
  await check(page, 'node-templates');

  await press(page, 'Import');
  const choose = (text) => label('File').setInputFiles({ name: 'nodes.csv', mimeType: 'text/csv', buffer: Buffer.from(text) });
  await choose('Name;MAC address;Groups;Rack;Owner\ngpu1;12345;gpu;R1\ngpu2;02:00:5e:00:00:a2;gpu;R2\n');
  await press(page, 'Preview');
  await see(row('gpu1'), 'is no MAC address');
  await check(page, 'node-import-refused');
  await choose('Name;Groups;Rack\ngpu[1-2];gpu;R1\n');
  await press(page, 'Preview');
  await press(page, 'Import them');
  await see(page.locator('#expected'), 'gpu2');
  await check(page, 'node-import');
  await press(page.locator('#expected-main-gpu1'), 'Forget…');
  await press(page, 'Forget it');
  await page.locator('#expected-main-gpu1').waitFor({ state: 'detached' });
  await focusIsOn(page, '#expected-main-gpu2');

  await press(page, 'List');
  await press(page, 'Add nodes…');
  await label('Template').selectOption('standard');
  await press(page, 'Make the command');
  await focusIsOn(page, '[data-result]');
  const [, ...words] = (await page.locator('#join-command').textContent()).split(' ');
  await press(page, 'Close');
  agents.push(...given.agents.map((options) => spawn(given.program, [...words, ...options], { stdio: 'inherit' })));
  await see(row('cn03'), 'Unapproved');
  await label('Select all on this page').check();
  await press(page, 'Act on nodes…');
  await label('Action').selectOption('Provision');
  await label('Template').selectOption('standard');
  await label('Bring all of them online afterwards').check();
  await check(page, 'node-actions');
  await press(page, 'Provision 3 nodes');
  await see(row('cn02'), 'Its health check exited with 1: No scratch disk');
  for (const name of ['cn01', 'cn03']) await see(row(name), /^Online$/);
  assert.ok(await label('Select cn02').isChecked(), 'a tick outlasts an update');
  await check(page, 'nodes-provisioned');

  await press(page, 'Act on nodes…');
  await label('Those in a host list').check();
  await label('Host list').fill('cn[03-05]');
  await label('Action').selectOption('Reboot');
  await press(page, 'Reboot these nodes');
  await see(page, 'cn[04-05]: It is no node of main.');
  await check(page, 'node-actions-refused');
  await press(page, 'Close');
  await press(page, 'cn03');
  await see(page.locator('#state'), 'Rebooting');
  await see(page.locator('#provisioning'), 'Setting up cn03 <b>');
  await check(page, 'node-rebooting');
  await press(page, 'Stop waiting, and bring online');
  await see(page.locator('#state'), 'Online');
  await press(page, 'More');
  await press(page, 'Reboot…');
  await press(page, 'Reboot when drained');
  await see(page, 'cn03 will reboot once no job is left.');
  await see(page.locator('#state'), 'Rebooting');
  await press(page, 'Stop waiting, and bring online');
  await see(page.locator('#state'), 'Online');

  await page.goto('/nodes/groups');
  await press(row('cpu'), 'Change…');
  await see(page, 'The node group cpu');
  await page.keyboard.type('For work without GPUs');
  await label('Hourly rate').fill('0.4');
  await press(page, 'Save');
  await see(row('cpu'), '0.40');
  await see(row('cpu'), 'For work without GPUs');
  await check(page, 'node-groups');
  await tabThrough(page);

  await press(page, 'List');
  await label('Search nodes').pressSequentially('cn[01-');
  await see(page, 'is not a host list');
  await label('Search nodes').pressSequentially('03]');
  await see(page.locator('#nodes'), '3 nodes');
  await press(page, 'Act on nodes…');
  await focusIsOn(page, '[name=which]:checked');
  await label('All 3 nodes in this list').check();
  await label('Action').selectOption('Run a command on');
  await press(page, 'Run a command on 3 nodes');
  await label('Command').fill('echo "<i>Ready</i>"; [ $NODEHOUSE_NODE != cn02 ] || sleep 600');
  assert.equal(await label('On the nodes').inputValue(), 'cn[01-03]');
  await press(page, 'Run');
  await see(page.locator('.result', { hasText: 'cn[01,03]' }), 'exit code 0');
  await see(page.locator('.result', { hasText: 'cn02' }), '<i>Ready</i>');
  await check(page, 'clusrun-running');
  await press(page, 'Cancel…');
  await press(page, 'Cancel command');
  await see(page, 'The command was stopped.');
  await press(page, 'Edit and run again');
  await see(page.locator('#runs'), 'on 1 of 3');
  assert.match(await label('Command').inputValue(), /sleep 600$/);
  await check(page, 'clusrun');

  await press(page, 'Dashboard');
  await see(page.locator('#first-steps'), 'Have a login node.');
  await page.request.post('/api/v1/clusters/main/jobs', { data: { script: 'true' } });
  await page.locator('#first-steps').waitFor({ state: 'detached' });
  agents.forEach((agent) => agent.kill());
});
