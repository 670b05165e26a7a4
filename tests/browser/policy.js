// An administrator lays down policy, a reservation, a template and a project; its lead then looks at it.

import assert from 'node:assert/strict';
import { browse, check, excusing, given, press, see, signIn } from './harness.js';

await browse(async (_, open) => {
  const page = await open({ timezoneId: 'Asia/Seoul' });
  const rule = page.locator('#rule');
  const fill = async (within, typed) => {
    for (const [label, text] of Object.entries(typed)) await within.getByLabel(label, { exact: true }).and(page.locator('input')).fill(text);
  };
  const refused = (within, button, text) => excusing(/status of 422/, async () => {
    await press(within, button);
    await see(page.getByRole('alert'), text);
  });
  const api = async (path, data) => (await page.request.fetch(`/api/v1/clusters/default${path}`, { method: data ? 'POST' : 'GET', data })).json();
  await page.goto(given.link);
  await press(page, 'Policy');

  const policy = page.locator('#policy');
  await policy.getByLabel('A job of lower priority').selectOption('suspend');
  await fill(policy, { 'How many there are': 'Ansys:4, matlab:two', Cores: '64' });
  await refused(policy, 'Save', 'Write "matlab:two" as NAME:COUNT');
  await fill(policy, { 'How many there are': 'Ansys:4, matlab:2' });
  await press(policy, 'Save');
  await see(page, 'The policy is saved.');
  const { preemption, licenses, user_limits } = await api('/policy');
  assert.deepEqual([preemption, licenses, user_limits.cores], ['suspend', { ansys: 4, matlab: 2 }, 64]);
  const { id } = await api('/jobs', { name: 'endless', script: 'sleep 600', licenses: { ansys: 3 } });
  await see(page, '3 of 4 in use');
  await fill(rule, { User: 'user2', 'Running jobs': '5' });
  await press(rule, 'Add');
  await see(page.locator('#rules'), '5 running jobs');
  await check(page, 'policy');

  await press(page, 'Reservations');
  await see(page, 'No reservations');
  await fill(rule, { Name: 'course', From: '2100-01-31T09:00', Until: '2100-01-31T08:00', People: 'user1' });
  await refused(rule, 'Add', 'It must end after it starts.');
  await fill(rule, { Until: '2100-01-31T17:00' });
  await press(rule, 'Add');
  await see(page.locator('#rules'), `${id} endless`);
  assert.equal((await api('/reservations/course')).starts_at, '2100-01-31T00:00:00Z');
  await press(page, 'Change course');
  await see(rule, 'The reservation course');
  assert.equal(await rule.getByLabel('Until').inputValue(), '2100-01-31T17:00');
  await check(page, 'reservations');
  await api(`/jobs/${id}/cancel`, {});

  await press(page, 'Job templates');
  await see(page, 'No job templates');
  await fill(rule, { Name: 'short runs', 'Time limit: default': '3h', 'Time limit: at most': '1h', 'Cores: at most': '1' });
  await refused(rule, 'Add', 'the default is outside');
  await rule.getByText('More fields').click();
  await fill(rule, { 'Time limit: default': '10m', 'Exclusive: only': 'no' });
  await press(rule, 'Add');
  await see(page.locator('#rules'), 'default 10 min; at most 1 h');
  const template = await api('/job-templates/short runs');
  await press(page, 'Change short runs');
  await see(rule, 'The template short runs');
  await check(page, 'job-templates');
  await press(rule, 'Save changes');
  await see(rule, 'New template');
  assert.deepEqual(await api('/job-templates/short runs'), template);

  await press(page, 'Projects');
  await see(page, 'No projects');
  for (const [name, hours] of [['날개', '1,500.5'], ['spare', '0']]) {
    await fill(rule, { Name: name, Lead: 'user1', People: 'user2, admin', 'Core-hours': hours });
    await press(rule, 'Add');
    await see(page.locator('#rules'), name);
  }
  await fill(rule, { Name: 'SPARE' });
  await refused(rule, 'Add', 'in the list already');
  await see(page, 'Budget spent');
  await check(page, 'projects');
  await press(page, 'Delete spare');
  await press(page.getByRole('dialog'), 'Delete');
  await page.getByText('Budget spent').waitFor({ state: 'detached' });
  await api('/jobs', { name: 'of-another', script: 'sleep 1', time_limit_seconds: 600, project: '날개' });

  const lead = await open();
  await signIn(lead, 'user1', given.password);
  assert.equal(await lead.getByRole('link', { name: 'Policy' }).count(), 0);
  await press(lead, 'Projects');
  await press(lead, '날개');
  await see(lead.locator('#jobs'), 'of-another');
  await see(lead.locator('#use'), 'admin');
  await check(lead, 'project');
});
