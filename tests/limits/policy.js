import { all, api, get, page, pages, submit, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, count, edge, fill, list, names, room, same, slow, table } from './harness/trials.js';

const hour = (n) => new Date(Date.UTC(2100, 0, 1, n));
const rules = (kind, path, ruleOf = () => ({}), prepare) => alone({}, async () => {
  prepare?.();
  await room(10_000, 409, /10,?000/, (n) => api(`PUT …/${kind}/n${n}`, ruleOf(n)))();
  same((await all(`…/${kind}`)).length, 10_000);
  await pages(path, '/jobs/new');
});
const addPeople = () => portal.sql(`INSERT INTO people (name, lower_name, display_name, lower_display_name, source, roles, disabled, created_at)
  SELECT 'n' || value, 'n' || value, '', '', source, roles, 0, created_at FROM people, generate_series(1, 10003) WHERE name = 'admin'`);

// It runs the job's name as a command.
const FILTER = {
  config: `[submission_filter]\nprogram = "${portal.home}/filter"\ntime_limit = "2s"`,
  prepare: `printf '#!/bin/bash\\neval "$(grep -oP "do \\\\K[^\\\\"]*" | head -1)"' >filter; chmod +x filter`,
};
const filtered = (command) => submit({ name: `do ${command}`, script: 'true' });
const FAILED = /submission filter failed/;

export default {
  Policy: {
    "Projects, reservations, job templates or users' limits of one cluster": {
      'slow: projects': slow(rules('projects', '/projects')),
      'below it: 1,000 projects': alone({}, async () => {
        await fill(1000, (n) => api(`PUT …/projects/n${n}`));
        await pages('/projects', '/jobs/new');
      }),
      'slow: reservations': slow(rules('reservations', '/policy/reservations', (n) => ({ starts_at: hour(2 * n), ends_at: hour(2 * n + 1) }))),
      'slow: job templates': slow(rules('job-templates', '/policy/job-templates')),
      "slow: users' limits": slow(rules('user-limits', '/policy', undefined, addPeople)),
    },
    "People or groups of one rule; values in a template's list; kinds of licence": {
      'people, all of them the same': edge(1000, 422, /1,000/, (n) => api('PUT …/projects/a', { members: { people: list(n, () => 'admin') } }), { check: () => page('…/projects/a') }),
      values: edge(1000, 422, /1,?000/, (n) => api('PUT …/job-templates/a', { fields: { project: { allowed: names(n) } } }), { check: () => page('/policy/job-templates') }),
      licences: edge(1000, 422, /1,000/, (n) => api('PUT …/policy', { licenses: table(n, 1) }), { check: () => pages('/policy', '/jobs/new') }),
    },
    'Submission filters at once; the time of one, with its wait': {
      'of nine that take over half of the time, one is late': alone(FILTER, async () => {
        const answers = await Promise.all(list(9, () => filtered('sleep 1.2')));
        same(String(answers.map((it) => it.status).sort()), String([...list(8, () => 201), 503]));
      }),
    },
    'What a filter prints as the job; as its message': {
      'the job': alone(FILTER, edge(8 * MiB, 503, FAILED, (n) => filtered(`printf %${n}s`))),
      'its message': alone(FILTER, edge(64 * KiB, 503, FAILED, (n) => filtered(`printf %${n}s | tr ' ' '~' >&2`), {
        check: ({ warnings }) => same(count(warnings[0], '~'), 1000),
      })),
    },
    "Hosts for jobs' webhooks; mails and webhooks sent at once": {
      hosts: edge(100, 422, /100/, (n) => api('PATCH /settings', { webhook_hosts: list(n, (i) => `n${i}.invalid`) }), {
        check: async () => same((await get('/settings')).webhook_hosts.length, 100),
      }),
    },
    'Boxes in a graph of tasks': {
      'tasks in no group': async () => {
        const chain = (n) => list(n, (i) => ({ name: `t${i}`, command: 'true', depends_on: i > 1 ? [`t${i - 1}`] : [] }));
        for (const [tasks, graphs] of [[60, 1], [61, 0], [600, 0]]) {
          const { id } = taken(await submit({ held: true, tasks: chain(tasks) }));
          same(count(await page(`…/jobs/${id}`), 'class="graph"'), graphs);
        }
      },
    },
  },
};
