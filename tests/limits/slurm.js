import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, get, must, page, pages, refused, send, submit, taken, until } from './harness/client.js';
import { hang } from './harness/hung-mount.js';
import { agentsPort, portal } from './harness/portal.js';
import { onSlurm, slurm } from './harness/slurm-lab.js';
import { KiB, MiB, count, cut, edge, fill, list, same, text } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const waiting = (fields) => submit({ partition: 'shut', script: 'true', ...fields });
const exists = (name) => fs.existsSync(`${slurm.work}/${name}`);
const lines = (name) => (exists(name) ? count(fs.readFileSync(`${slurm.work}/${name}`, 'utf8'), '\n') : 0);
const stallSbatch = () => slurm.replace('sbatch', 'echo >>begun; until [ -e go ]; do sleep 0.2; done; exec $real "$@"');
const twice = async (ask) => [await ask(), await ask()];

/** Until the next call, each poll but one fails at its start. */
async function pollOnce() {
  slurm.replace('sinfo', 'rm may-poll || exit; exec $real "$@"');
  await until('…', (it) => it.problem);
  slurm.bash('touch may-poll');
  await eventually('a poll', () => !exists('may-poll'));
}

/** So many jobs fail between two polls. Gives a function that counts those whose errors have been read. */
async function failUnseen(n) {
  await fill(n, () => submit({ work_dir: slurm.work, script: 'until [ -e go ]; do sleep 0.5; done; echo broken >&2; exit 1' }));
  await pollOnce();
  await twice(() => until('…', (it) => it.problem).then(() => sleep(1000)));
  slurm.bash('touch go');
  await eventually('the jobs to end', () => !slurm.bash('squeue -h'));
  return async () => (await all('…/jobs')).filter((it) => it.last_error === 'broken').length;
}

export default {
  Slurm: {
    'Tasks in a job': {
      tasks: onSlurm(edge(100, 422, /100 tasks/, (n) => submit({ partition: 'shut', tasks: list(n, () => ({ command: 'true' })) }), {
        async check({ id }) {
          same(slurm.bash('squeue -h | wc -l'), '100');
          await pages('/jobs', `…/jobs/${id}`);
        },
      })),
    },
    "One person's submissions that await Slurm's answer": {
      'while a stand-in keeps sbatch waiting': onSlurm(async () => {
        stallSbatch();
        // As from the command line, so that no login shell uses up the first sbatch's time.
        const another = () => waiting({ base_env: { PATH: '/bin' } });
        const first = Promise.all(list(256, another));
        await eventually('256 open submissions', () => slurm.bash(`sqlite3 -readonly ${portal.home}/data/state.sqlite 'SELECT count(*) FROM open_submissions'`) === '256');
        for (const answer of await Promise.all(list(50, another))) refused(answer, 503, /256 of your submissions/);
        slurm.bash('touch go');
        (await first).forEach(taken);
        same(slurm.bash('squeue -h | wc -l'), '256');
        taken(await another());
      }),
    },
    "Slurm's commands at once, as one account": {
      '40 submissions, while a stand-in keeps sbatch waiting; polls go on': onSlurm(async () => {
        stallSbatch();
        const answers = Promise.all(list(40, () => waiting()));
        await eventually('four calls to begin', () => lines('begun') >= 4);
        const since = Date.now() + 3000;
        await until('…', (it) => Date.parse(it.observed_at) > since);
        same(lines('begun'), 4);
        slurm.bash('touch go');
        (await answers).forEach(taken);
        same(lines('begun'), 40);
      }),
    },
    "A command's time; its output as the cluster's account, and as another; its error output": {
      'stand-ins for sbatch that take 45 s and for ever': onSlurm(async () => {
        slurm.replace('sbatch', 'case "$*" in *=late*) echo $$ >late; exec sleep 600;; esac; sleep 45; exec $real "$@"');
        const [slow, late] = await Promise.all([takes(45, () => waiting()), takes(50, () => waiting({ name: 'late' }), 20)]);
        taken(slow);
        refused(late, 503, /took over 50 s.*do not submit it anew/);
        same(fs.existsSync(`/proc/${slurm.bash('cat late')}`), false);
      }),
      // The worker and the head each hold all of it.
      "a stand-in pads scontrol's answer to the cluster's account": onSlurm(async () => {
        const problemWith = async (n) => {
          slurm.bash('touch pad');
          slurm.replace('scontrol', `[ "$*" = 'show config' ] || exec $real "$@"; rm pad || exit; { $real "$@"; cat /dev/zero; } | head -c ${n}`);
          await eventually('the pad to go', () => !exists('pad'));
          const since = Date.now();
          return (await until('…', (it) => /^Only|took over/.test(it.problem) || Date.parse(it.observed_at) > since)).problem;
        };
        assert.doesNotMatch(await problemWith(512 * MiB), /^Only|took over/);
        assert.match(await problemWith(512 * MiB + 1), /Only 512 M/);
      }, { capMb: 1280 }),
      "a stand-in pads scancel's answer to another account": onSlurm(edge(MiB, 503, /Only 1.* may have taken effect/, async (n) => {
        slurm.replace('scancel', `$real "$@" && head -c ${n} /dev/zero`);
        return api(`POST …/jobs/${taken(await waiting()).id}/cancel`);
      }, { far: 600 * MiB })),
      'a stand-in for sbatch has errors with blank lines between them': onSlurm(async () => {
        for (const [n, said] of [[64 * KiB, /first\. last\.$/], [64 * KiB + 1, /first\. las\.$/], [600 * MiB, /first\.$/]]) {
          slurm.replace('sbatch', `{ printf first; yes '' | head -c ${n - 9}; printf last; } >&2; exit 1`);
          refused(await waiting(), 422, said);
        }
      }),
    },
    "The look-up of a user's groups for the form": {
      'while a stand-in for sbatch takes all of their turns': onSlurm(async () => {
        const isOffered = async () => (await get('…/choices')).partitions.some((it) => it.name === 'theirs');
        await eventually('the offer to go', async () => !(await isOffered()));
        stallSbatch();
        const answers = Promise.all(list(4, () => waiting()));
        await eventually('four calls to begin', () => lines('begun') === 4);
        same(await takes(2, isOffered, 5), true);
        assert.match(await takes(2, () => page('/jobs/new'), 5), /theirs/);
        slurm.bash('touch go');
        (await answers).forEach(taken);
      }),
    },
    'A name or a reason from Slurm': {
      "a job's name": onSlurm(async () => {
        for (const n of [128, 129, 1000]) {
          const id = Number(slurm.bash(`sbatch --parsable -p shut -J ${text(n)} --wrap true`));
          await until('…/jobs', ({ items }) => items.some((it) => it.id === id));
          same((await get(`…/jobs/${id}`)).name.replace(text(127), '127 and '), `127 and ${n > 128 ? '…' : 'x'}`);
        }
      }),
      "a node's reason": onSlurm(cut(128, async (n) => {
        slurm.bash(`scontrol update NodeName=cn1 State=DRAIN Reason=${`${n}:`.padEnd(n, 'x')}`);
        return (await until('…/nodes/cn1', (it) => it.reason.startsWith(`${n}:`))).reason.length;
      })),
      "why a job waits, which a stand-in lengthens in squeue's answer": onSlurm(cut(128, async (n) => {
        slurm.replace('squeue', `$real "$@" | sed s/PartitionDown/${`${n}:`.padEnd(n, 'x')}/`);
        const { reason } = await until(`…/jobs/${taken(await waiting()).id}`, (it) => it.reason.includes(`${n}:`));
        return reason.match(/\d+:x+…?/)[0].length;
      })),
    },
    'Failed jobs whose last lines of error are read in one poll': {
      '20 jobs, while a stand-in for sinfo lets one poll through at a time': onSlurm(async () => {
        const read = await failUnseen(20);
        for (const wanted of [8, 16, 20]) {
          await pollOnce();
          await eventually('the errors to be read', async () => (await read()) >= wanted);
          await sleep(2000);
          same(await read(), wanted);
        }
      }),
      'one of their files is on a mount that hangs': onSlurm(async () => {
        const read = await failUnseen(8);
        slurm.bash('ln -sf hung/file slurm-1.out');
        hang(`${slurm.work}/hung`);
        await pollOnce();
        // The worker itself would give up after 10 s.
        await takes(5, () => eventually('seven errors to be read', async () => (await read()) === 7), 4.9);
      }),
    },
    "A script in the form's preview": {
      'with the command that sends it': onSlurm(async () => {
        const shown = async (n) => {
          const form = new URLSearchParams({ cluster: 'big', name: 'a', 'tasks[0].kind': 'script', 'tasks[0].script': `#!/bin/sh\n${text(n)}` });
          return taken(await send('POST /jobs/preview', form)).match(/<pre>(sbatch[^]*?)<\/pre>/)[1].replace(/&#?\w+;/g, '?');
        };
        const rest = (await shown(1)).length - 1;
        assert.match(await shown(20_000 - rest), /x\nSCRIPT$/);
        for (const n of [20_001, 1e6]) same((await shown(n - rest)).replace(/\.\.\.$/, '').length, 20_000);
      }),
    },
  },
  'Charts and reports': {
    "Slurm's steps on one node that are measured": {
      'stand-ins for 1,500 steps of three real jobs': onSlurm(async () => {
        const { token } = await must('POST …/join-tokens', { roles: ['compute'], approved: true });
        const head = `127.0.0.1:${agentsPort()}`;
        const agent = [portal.binary, 'agent', '--name=cn2', '--config=/dev/null', '--data=cn2', '--socket=cn2/agent.sock', `--head=${head}`, `--join=${token}`];
        // It sees no steps but these, in the order of their making. They end with its namespace.
        const { pid } = portal.spawn(['unshare', '--pid', '--fork', '--mount-proc', ...agent]);
        await until('…/nodes/cn2', (it) => it.address);
        const jobs = (await fill(3, () => submit({ partition: 'gpu', work_dir: slurm.work, script: 'sleep 600' }))).map((it) => it.id);
        const titles = list(1500, (n) => `slurmstepd: [${jobs[Math.sign(n - 1024) + 1]}.${n}]`);
        const steps = 'for title; do (sleep 600 & exec -a "$title" sleep 600) & done';
        same((await once(spawn('nsenter', [`--pid=/proc/${pid}/ns/pid_for_children`, 'bash', '-c', steps, 'steps', ...titles], { stdio: 'ignore' }), 'exit'))[0], 0);
        const points = async (id) => (await get(`/charts?job=${id}&metrics=memory_used`)).series[0].values.filter((it) => it !== null).length;
        const before = await points(jobs[1]);
        await eventually('further points', async () => (await points(jobs[1])) > before + 4);
        assert((await points(jobs[0])) > 0, 'the first steps are not measured');
        same(await points(jobs[2]), 0);
      }, { config: "agents.unreachable_after = '15s'" }),
    },
  },
};
