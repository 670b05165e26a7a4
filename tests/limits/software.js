import assert from 'node:assert/strict';
import fs from 'node:fs';
import { api, get, must, page, pages, refused, taken } from './harness/client.js';
import { hang } from './harness/hung-mount.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, cut, list, same } from './harness/trials.js';
import { takes } from './harness/waiting.js';

const software = () => get('…/software');
/** Programs in ~/bin come first. */
const PATH = 'mkdir bin; echo "PATH=~/bin:\\$PATH" >.profile';
const moduleCommand = (body) => ({ prepare: `echo 'module() { ${body}; }; export -f module; unset BASH_ENV' >.profile` });
const venv = (folder) => `mkdir -p ${folder}/bin; touch ${folder}/{pyvenv.cfg,bin/activate}`;
/** `make` is given a range in braces, and `pick` what is offered. */
const found = (make, pick) => alone({ prepare: `${PATH}; ln -s /bin/true bin/apptainer` }, cut(500, async (n) => {
  portal.bash(make(`{1..${n}}`));
  const offered = pick(await software());
  await page('/jobs/new');
  return offered.length;
}));

const onDemand = (forms) => ({
  config: `ondemand.app_folders = ['${portal.home}/sys']`,
  prepare: Object.entries(forms).map(([name, code]) => `mkdir -p sys/${name}; echo 'role: batch_connect' >sys/${name}/manifest.yml
    echo 'form: [a]\nattributes: { a: { help: "<%= ${code} %>" } }' >sys/${name}/form.yml.erb`).join('\n'),
});

const TEMPLATES = 'ondemand/data/sys/myjobs/templates';
const scriptOf = (name, length) => `echo ${name} `.padEnd(length, '#');
function compose(n, length = 30) {
  for (const name of list(n, (i) => `t${i}`)) {
    const folder = `${portal.home}/${TEMPLATES}/${name}`;
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(`${folder}/manifest.yml`, `name: ${name}`);
    fs.writeFileSync(`${folder}/run.sh`, scriptOf(name, length));
  }
}
const composed = (n, length) => alone({}, async () => {
  compose(n, length);
  const { composer, problems } = await get('/templates');
  for (const { name, job } of composer) assert((job.script || job.tasks[0].script) === scriptOf(name, length), `${name} does not have its own script, whole`);
  assert.deepEqual([composer.length, problems.slice(0, 1)], [100, []]);
  await pages('/templates', '/jobs/new');
});

export default {
  'App forms, software and personal templates': {
    'One rendering by Ruby': {
      'forms that take 35 s and for ever': alone(onDemand({ slow: 'sleep 35', late: 'File.write(Dir.home + "/late", $$); sleep' }), async () => {
        const [slow, late] = await Promise.all([takes(35, () => api('GET /apps/slow')), takes(45, () => api('GET /apps/late'))]);
        taken(slow);
        refused(late, 409, /took too long/);
        same(fs.existsSync(`/proc/${portal.bash('cat late')}`), false);
      }),
      'a long help text': alone(onDemand({ fits: `"x" * ${4 * MiB - KiB}`, over: `"x" * ${4 * MiB}`, far: `"x" * ${40 * MiB}` }), async () => {
        await get('/apps/fits');
        await page('/apps/fits');
        for (const name of ['over', 'far']) refused(await api(`GET /apps/${name}`), 409, /4 MiB/);
      }),
    },
    'Modules that are offered; environments of one kind, or images': {
      ...Object.fromEntries([20_000, 20_001, 200_000].map((n) => [
        `a stand-in for \`module\` lists ${n}`,
        alone(moduleCommand(`seq -f "package%06g/1.2.3-foss-2024a" ${n}`), async () => {
          const { modules } = await software();
          same(modules.filter((it) => /^package\d{6}\/1.2.3-foss-2024a$/.test(it)).length, 20_000);
          same(modules.length, 20_000);
          await pages('/jobs/new', '/apps/web-server');
          await must('POST …/jobs', { held: true, script: 'true', software: { modules: [`package${String(n).padStart(6, 0)}`] } });
        }),
      ])),
      'conda environments': found((range) => `mkdir -p .conda/envs/e${range}/conda-meta`, (it) => it.environments),
      'virtual environments': found((range) => venv(`.pyenv/versions/e${range}`), (it) => it.environments),
      images: found((range) => `touch i${range}.sif`, (it) => it.images),
    },
    'Looking for software; for environments and images within that': {
      'a stand-in for `module` lists one, and hangs': alone(moduleCommand('echo gcc/12; sleep 600'), async () => {
        portal.bash(venv('env'));
        const { modules, environments } = await takes(30, software);
        assert.deepEqual([modules, environments.length], [['gcc/12'], 1]);
      }),
      "the site's folder is on a mount that hangs": alone({ config: `apps.software_folders = ['${portal.home}/.cache/hung']`, prepare: `mkdir .cache; ${venv('env')}` }, async () => {
        hang(`${portal.home}/.cache/hung`);
        same((await takes(4, software)).environments.length, 1);
      }),
      'one that conda lists is on a mount that hangs': alone({ prepare: `mkdir .cache .conda; echo ~/.cache/hung/env >.conda/environments.txt; ${venv('env')}` }, async () => {
        hang(`${portal.home}/.cache/hung`);
        same((await takes(0, software, 45)).environments.length, 1);
      }),
    },
    "Job Composer templates; copying one's files": {
      '100 templates': composed(100, 30),
      '101 templates': composed(101, 30),
      '1,000 templates': composed(1000, 30),
      '100 templates of 40 KiB': composed(100, 40 * KiB),
      'copying from a mount that hangs': alone({}, async () => {
        compose(1);
        await get('/templates');
        hang(`${portal.home}/${TEMPLATES}/t1/data`);
        refused(await takes(50, () => api('POST /templates/t1/use')), 409, /could not be copied.*time/);
        same(portal.bash('ls jobs'), '');
      }),
    },
  },
};
