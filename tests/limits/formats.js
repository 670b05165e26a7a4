import { api, get, must, page, pages, refused, send, submit, taken } from './harness/client.js';
import { KiB, MiB, alone, count, cut, edge, fill, list, names, room, same, text } from './harness/trials.js';

const sbatch = (line) => submit({ held: true, script: `#!/bin/sh\n#SBATCH ${line}\ntrue\n` });

const TITLE = 'title = "Solver"\n';
const publish = (definition, script = 'true', name = 'solver') => api(`PUT /publications/${name}`, { files: { definition, script } });
const value = (type) => async (n) => {
  taken(await publish(`${TITLE}[[field]]\nname = "a"\ntype = "${type}"`, 'echo {{ a }}'));
  return api('POST /apps/solver/jobs', { values: { a: text(n) } });
};
const template = (name, fields) => api(`PUT /templates/${name}`, { job: { script: 'true' }, ...fields });

const xml = (inside, attributes = '') => `<Job ${attributes}>${inside}<Tasks><Task CommandLine="true"/></Tasks></Job>`;
const draft = async () => (await must('POST …/jobs/new', { tasks: [{ command: 'true' }] })).id;

export default {
  'Batch scripts': {
    'An index of `--array`; its entries, or its indexes if entries overlap': {
      'an index': edge(4e6, 422, /4,?000,?000/, (n) => sbatch(`--array=${n}`)),
      entries: edge(10_000, 422, /10,000/, (n) => sbatch(`--array=${list(n, (i) => 2 * i)}`), { check: ({ id }) => pages('/jobs', `…/jobs/${id}`) }),
      'indexes that overlap': edge(10_000, 422, /10,000/, (n) => sbatch(`--array=1,1-${n - 1}`)),
    },
  },
  'App forms, software and personal templates': {
    '`app.toml` or `script.sh`; fields of a form': {
      'app.toml': edge(64 * KiB, 422, /64 Ki?B/, (n) => publish(TITLE.padEnd(n, '#'))),
      'script.sh': edge(64 * KiB, 422, /64 Ki?B/, (n) => publish(TITLE, 'true '.padEnd(n, '#'))),
      fields: edge(200, 422, /200/, (n) => publish(TITLE + names(n).map((name) => `[[field]]\nname = "${name}"\n`).join('')), { check: () => page('/apps/solver') }),
    },
    "Publications; Open OnDemand's apps": {
      publications: alone({}, room(500, 409, /500/, (n) => publish(TITLE, 'true', `n${n}`), () => pages('/apps', '/apps/-/publications', '/'))),
    },
    "A field's value; one of several lines": {
      'a value': edge(4095, 422, /longer than 4/, value('text')),
      'several lines': edge(32 * KiB, 422, /longer than 32/, value('lines')),
    },
    'Modules of a job': {
      modules: edge(50, 422, /50/, (n) => submit({ held: true, script: 'true', software: { modules: names(n) } })),
    },
    "A person's templates; one's size; its notes": {
      templates: alone({}, room(100, 409, /100/, (n) => template(`n${n}`), async () => {
        same((await get('/templates')).items.length, 100);
        await pages('/templates', '/jobs/new');
      })),
      size: async () => {
        const sized = (n) => template('a', { job: { script: text(n) } });
        const rest = JSON.stringify(taken(await sized(1))).length - 1;
        await edge(256 * KiB, 422, /256 Ki?B/, (n) => sized(n - rest), { far: MiB })();
      },
      notes: edge(8 * KiB, 422, /8 Ki?B/, (n) => template('a', { notes: text(n) }), { check: async (_, n) => same((await get('/templates/a')).notes.length, n) }),
    },
  },
  'HPC Pack': {
    'An XML file; its depth; `Child` elements in its `Dependencies`': {
      'a file': edge(4 * MiB, 413, /4 MiB/, (n) => submit(xml('').padEnd(n)), { far: 5 * MiB }),
      'eight files of a million elements at once': alone({}, async () => {
        const answers = await Promise.all(list(8, () => submit(xml('<a/>'.repeat(1e6)))));
        for (const answer of answers.filter((it) => it.status !== 201)) refused(answer, 422, /elements/);
      }),
      depth: edge(32, 422, /32/, (n) => submit(xml('<a>'.repeat(n - 1) + '</a>'.repeat(n - 1))), { far: 500_000 }),
      children: edge(20_000, 422, /20,?000/, (n) => submit(xml(`<Dependencies><Parent GroupId="1">${'<Child GroupId="2"/>'.repeat(n)}</Parent></Dependencies>`))),
    },
    'The description of a job that is configuring': {
      'a script at a time': async () => {
        const id = await draft();
        await room(4, 422, /4 MiB/, () => api(`POST …/jobs/${id}/tasks`, { tasks: [{ script: text(MiB - KiB) }] }), () => page(`…/jobs/${id}`))();
      },
    },
    'Properties in a request': {
      properties: edge(1000, 400, /1,?000/, async (n) => send(`PUT /hpc/jobs/${await draft()}`, list(n, () => ({ Name: 'Name', Value: 'a' })), { 'content-type': 'application/json' })),
    },
    '`rowsPerRead`; operations in a reply; jobs of one node in `nodeNames`': {
      rowsPerRead: async () => {
        await fill(1001, () => submit({ held: true, script: 'true' }));
        await cut(1000, async (n) => taken(await send(`GET /hpc/jobs?rowsPerRead=${n}`, '', { accept: 'application/json' })).length)();
      },
    },
    'A message of a cancel or a finish': {
      'a cancel': cut(128, async (n) => {
        const { id } = taken(await submit({ held: true, script: 'true' }));
        taken(await send(`POST /hpc/jobs/${id}/cancel`, `"${'~'.repeat(n)}"`, { 'content-type': 'application/json' }));
        return count((await get(`…/jobs/${id}`)).reason, /[~…]/);
      }),
    },
  },
};
