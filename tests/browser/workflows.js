// After policy.js: a job with every field, a graph of tasks, and what can be done to a job that has been submitted.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { browse, check, focusIsOn, given, press, see, signIn, until } from './harness.js';

await browse(async (_, open) => {
  const page = await open({ timezoneId: 'Asia/Seoul' });
  const field = (label) => page.getByLabel(label, { exact: true });
  const [state, dialog] = [page.locator('#state'), page.getByRole('dialog')];
  const api = async (path, data, method = data ? 'POST' : 'GET') => {
    const reply = await page.request.fetch(`/api/v1/clusters/default${path}`, { method, data });
    assert.ok(reply.ok(), await reply.text());
    return reply.json();
  };
  const jobId = () => new URL(page.url()).pathname.split('/').pop();
  await signIn(page, 'user1', given.password);

  await page.goto(`/jobs/new?work_dir=${given.folder}&command=true`);
  // With no time limit, it could run into the reservation.
  await see(page.locator('#forecast'), 'It would wait');
  await field('Job template').selectOption('short runs');
  await see(page.locator('#forecast'), 'It would start at once.');
  await see(page.locator('#preview'), '10 min');
  await check(page, 'new-job-simple');

  // The graph is drawn while the form is unfinished, and edits it.
  for (let more = 0; more < 3; more += 1) await press(page, 'Add a task');
  const step = (index) => page.locator(`#graph [data-step="${index}"]`);
  const arrows = (count) => until(page, (count) => document.querySelectorAll('#graph .arrow').length === count, count);
  await step(3).waitFor();
  for (const [count, [from, to]] of [[0, 1], [0, 2], [1, 3], [0, 3], [2, 1]].entries()) {
    await step(from).click();
    await step(to).press('Enter');
    await arrows(count + 1);
  }
  await step(2).click();
  await step(1).click();
  await arrows(4);
  assert.equal(await field('Waits for').nth(3).inputValue(), 'task2, task1');
  await field('Task name').nth(0).fill('mesh');
  assert.equal(await field('Waits for').nth(3).inputValue(), 'task2, mesh');
  for (const [index, command] of ['true', 'ls fixed', 'true', 'echo merged'].entries()) await field('Command').nth(index).fill(command);
  await page.getByText('Start, failures and end').click();
  await field('Not before').fill('2100-01-31T09:00');
  await see(page.locator('#forecast'), 'It would wait. Held until');
  await check(page, 'new-job-graph');
  await press(page, 'Submit');

  await see(page.locator('#details'), 'Not before');
  assert.equal((await api(`/jobs/${jobId()}/spec`)).hold_until, '2100-01-31T00:00:00Z');
  await check(page, 'job-held');
  await press(page, 'More');
  await press(page, 'Priority…');
  await dialog.getByLabel('Priority').selectOption('Lowest');
  await press(dialog, 'Change');
  await see(page.locator('#details'), 'Lowest');
  await focusIsOn(page, '#open-more');
  await press(page, 'More');
  await press(page, 'Add a task…');
  await dialog.getByLabel('Command').fill('echo added');
  await dialog.getByLabel('Waits for').fill('task3');
  await check(page, 'job-add-task');
  await press(dialog, 'Add');
  await see(page.locator('#task-5'), 'echo added');
  await press(page, 'More');
  await press(page, 'Hold until…');
  await dialog.getByLabel('Not before').fill('');
  await press(dialog, 'Hold');
  await see(state, 'Failed');
  await check(page, 'job-graph');
  assert.equal(await page.locator('#tasks').getByRole('link', { name: /^mesh/ }).count(), 1, 'a task is a box or a card');
  await page.locator('#task-1').press('Enter');
  await focusIsOn(page, '#task-1[aria-current]');
  writeFileSync(`${given.folder}/fixed`, '');
  await press(page, 'Rerun only what failed');
  await see(state, 'Finished');
  // Its button has gone, and so has the card of that.
  await focusIsOn(page, '#job');
  const earlier = Number(jobId());

  const service = await api('/jobs', { name: 'server', max_units: 2, time_limit_seconds: 600, tasks: [{ kind: 'service', command: 'sleep 600' }, { kind: 'node_prep', command: 'true' }] });
  await page.goto(`/clusters/default/jobs/${service.id}`);
  await see(state, 'Running');
  await api(`/jobs/${service.id}`, { progress: 40, progress_message: 'meshing' }, 'PATCH');
  await see(page.locator('#progress'), 'meshing');
  await see(page.locator('#tasks'), 'Node prep');
  await press(page, 'More');
  await check(page, 'job-progress');
  await press(page, 'Finish…');
  await press(page, 'Finish job');
  await see(state, 'Finished');

  // A copy of a job that uses every field is the same job.
  const task = {
    name: 'a', command: 'true', group: 'g', cores: 1, memory_mb: 20, min_units: 1, max_units: 2, units_per_node: 1, required_nodes: 'node1',
    exclusive: true, time_limit_seconds: 61, stdin: 'in', valid_exit_codes: '1', retries: 1, fail_job_after: 1, properties: { a: 'b' }, rerunnable: false,
  };
  const { id } = await api('/jobs', {
    name: 'all', project: '날개', min_units: 1, max_units: 2, nodes: 'node1', node_filter: { min_cores: 1, max_cores: 9, min_memory_mb: 100, max_memory_mb: 1 << 29 },
    node_order: 'most_memory', exclusive: true, single_node: true, licenses: { ansys: 2 }, preemptable: false, depends_on: [{ job: earlier, until: 'ended' }], held: true,
    hold_until: '2100-01-01T00:00:30Z', run_until_canceled: true, fail_on_task_failure: true, run_dependents_anyway: true, valid_exit_codes: '0,3', retries: 2,
    notify: { on_start: true, on_end: true, mail: 'user1@example.test' }, properties: { ticket: '42' }, reservation: 'course',
    tasks: [task, { command: 'true', depends_on_groups: ['g'] }, { kind: 'node_release', command: 'true' }],
  });
  await page.goto(`/clusters/default/jobs/${id}`);
  await check(page, 'job-all');
  await press(page, 'Clone');
  await step(1).waitFor();
  await check(page, 'new-job-all');
  await press(page, 'Submit');
  await page.waitForURL(/\/jobs\/\d+$/);
  assert.deepEqual(await api(`/jobs/${jobId()}/spec`), await api(`/jobs/${id}/spec`));
});
