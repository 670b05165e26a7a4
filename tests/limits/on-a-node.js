import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, ended, get, must, refused, run, submit, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { addAgent } from './harness/real-agent.js';
import { KiB, MiB, NO_NODES, alone, count, fill, list, same } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const print = (bytes) => `head -c ${bytes} /dev/zero | tr '\\0' '~'`;
const start = async (job) => `…/jobs/${taken(await submit(job)).id}`;
const outputOf = async (job) => get(`…/jobs/${(await run(job)).id}/output`);
const drained = async (name) => (await until(`…/nodes/${name}`, (it) => it.state !== 'online')).reason;
const isAlive = (pid) => fs.existsSync(`/proc/${pid}/fd/0`);

const THREADS = `#!/usr/bin/python3
import _thread, os, time
_thread.stack_size(32768)
try:
    while True: _thread.start_new_thread(time.sleep, (600,))
except RuntimeError:
    print(len(os.listdir('/proc/self/task')), flush=True)
    os._exit(0)
`;

/** What a job says of a variable that `.bash_profile` sets after these commands. */
function afterLogin(commands) {
  portal.bash('cat >.bash_profile', `${commands}\nexport MINE=set`);
  return outputOf({ script: 'echo ${MINE-unset}' });
}
const WITHOUT_LOGIN = /without your login environment\nunset\n$/;

/** Its last line is as long as the node's name says, and it hangs. */
const siteScript = (script) => alone(NO_NODES, () => Promise.all([200, 201, 900].map(async (length) => {
  const name = `n${length}`;
  const text = `sleep 600 & echo $! >pid; ${print(10 * MiB)}; echo; printf %${length}s | tr ' ' @; wait`;
  const { folder } = await addAgent(name, 'script_seconds = 5', { [script]: text });
  await submit({ script: 'true', nodes: name });
  await eventually('the script to begin', () => fs.existsSync(`${folder}/pid`));
  await takes(5, () => drained(name));
  const { items: [{ detail }] } = await until(`/diagnostics/findings?node=${name}&verdict=failed`, ({ items }) => items.length);
  assert.match(detail, new RegExp(`${script} .* did not end within 5 s: @{200}${length > 200 ? '…' : ''}$`));
  same(isAlive(Number(fs.readFileSync(`${folder}/pid`))), false);
})));

const singleton = (name) => submit({ held: true, script: `#!/bin/sh\n#SBATCH -J ${name} -d singleton\ntrue` });
const held = (name) => submit({ name, held: true, script: 'true' });

/** The API gives a job's description as it was submitted, without what its headers added. */
function awaitedBy(answer) {
  const [{ json }] = portal.sql(`SELECT json FROM job_specs WHERE job_key = (SELECT key FROM jobs WHERE id = ${taken(answer).id})`);
  return (JSON.parse(json).depends_on ?? []).map((it) => it.job).sort((a, b) => a - b);
}

export default {
  'On a node': {
    'Processes and threads of a job, with cgroups': {
      'one core, and two': alone(NO_NODES, async () => {
        await addAgent('n1');
        for (const cores of [1, 2]) {
          const threads = Number(await outputOf({ cores, memory_mb: 450, script: THREADS }));
          // The rest are its keeper's.
          assert(threads <= cores * 4096 && threads > cores * 4096 - 10, `it had ${threads} threads`);
        }
      }),
    },
    "The look-up of a job's OS account": {
      'that hangs': alone(NO_NODES, async () => {
        (await addAgent('n1')).stall();
        const job = await takes(60, () => run({ script: 'true' }));
        same(job.state, 'failed');
        assert.match(job.reason, /user1 could not be looked up on n1: no answer came in time/);
      }),
    },
    'Each try at the login shell; what it prints': {
      'the first try hangs, and the second takes 25 s': alone({}, async () => {
        same(await takes(55, () => afterLogin('[[ $- != *i* ]] || sleep 600; sleep 25')), 'set\n');
      }),
      'both hang': alone({}, async () => assert.match(await takes(60, () => afterLogin('sleep 600')), WITHOUT_LOGIN)),
      'what it prints': alone({}, async () => {
        same(await afterLogin(print(4 * MiB - 32 * KiB)), 'set\n');
        for (const commands of [print(4 * MiB + 16 * KiB), 'yes']) assert.match(await takes(0, () => afterLogin(commands), 25), WITHOUT_LOGIN);
      }),
      // The second login in a row is traced, through its error output.
      '600 MiB of error output': alone({}, async () => {
        for (let logins = 3; logins--; ) same(await afterLogin(`head -c ${600 * MiB} /dev/zero >&2`), 'set\n');
      }),
    },
    'Kept output on its way from a run that goes on': {
      'all that is kept, and fifty times that': () => Promise.all([2 * MiB, 100 * MiB].map(async (bytes) => {
        const job = await start({ script: `${print(bytes - 3)}; printf end; touch printed${bytes}; sleep 600` });
        await eventually('the job to print', () => fs.existsSync(`${portal.home}/printed${bytes}`));
        await takes(8, () => until(`${job}/output?tail=3`, (it) => it === 'end'));
        const { text, headers } = await api(`GET ${job}/output`);
        assert.deepEqual([text.length, Number(headers['nodehouse-offset'])], [2 * MiB, bytes - 2 * MiB]);
        await must(`POST ${job}/cancel`);
      })),
    },
    "A job's output and results that the head has not committed": {
      '30 runs print 2 MiB each while the head is away': alone({}, async () => {
        const command = `flock -s gate true; ${print(2 * MiB)}; exit $NODEHOUSE_VALUE`;
        const gate = portal.spawn(['flock', '-F', 'gate', 'sleep', '600']);
        const job = await start({ memory_mb: 16, tasks: [{ command, sweep: { start: 1, end: 30 } }] });
        await until(job, (it) => it.subtasks.running === 30);
        await portal.restart(async () => {
          gate.kill();
          const spool = portal.bash('echo -n $PWD/data/nodes/node1/allocations/*/spool');
          await eventually('30 endings in the spool', async () => (await sleep(1000), count(fs.readFileSync(spool, 'latin1'), '{"ended"') === 30));
          const { size } = fs.statSync(spool);
          assert(size >= 64 * MiB && size < 66 * MiB, `the spool has ${size} bytes`);
        });
        await ended(job);
        const codes = (await all(`${job}/tasks/1/attempts`)).map((it) => it.exit_code).sort((a, b) => a - b);
        assert.deepEqual(codes, list(30, Number));
        const outputs = await fill(30, (n) => api(`GET ${job}/output?subtask=${n}`));
        // The spool has it as base64.
        const kept = count(outputs.join(), '~') / MiB;
        assert(kept > 47 && kept < 50, `${kept} MiB were kept`);
      }),
    },
    'A prologue or an epilogue; what is quoted of its last line': {
      'a prologue': siteScript('prologue'),
      'an epilogue': siteScript('epilogue'),
    },
    "A process's life after KILL; jobs in a row that cannot be set up": {
      // It dies of no signal, as one that waits for a dead file server does not.
      'a process that cgroups v1 has frozen': alone(NO_NODES, async () => {
        const freezer = `/sys/fs/cgroup/freezer/nodehouse-limits-${process.pid}`;
        const setState = (state) => fs.writeFileSync(`${freezer}/freezer.state`, state);
        fs.mkdirSync(freezer);
        portal.atStop(() => (setState('THAWED'), spawnSync('sh', ['-c', 'sleep 1; rmdir "$0"', freezer])));
        await addAgent('n1', 'kill_seconds = 10');
        const job = await start({ script: 'echo $$; exec sleep 600' });
        fs.writeFileSync(`${freezer}/cgroup.procs`, await until(`${job}/output`, Boolean));
        setState('FROZEN');
        await must(`POST ${job}/cancel`, { force: true });
        // The keeper first gets 3 s to record the run's end.
        assert.match(await takes(13, () => drained('n1')), /Job 1 has a process that cannot be killed/);
        setState('THAWED');
        same((await ended(job)).state, 'canceled');
      }),
      'jobs in a row': alone(NO_NODES, async () => {
        const allocations = `${(await addAgent('n1')).folder}/data/allocations`;
        const fail = async (times) => {
          await eventually('the allocations to go', () => !fs.readdirSync(allocations).length);
          fs.rmdirSync(allocations);
          fs.writeFileSync(allocations, '');
          while (times--) {
            const job = await start({ script: 'true' });
            await until(`${job}/history`, ({ items }) => items.some((it) => /could not be set up/.test(it.message)));
            await must(`POST ${job}/cancel`);
          }
          fs.rmSync(allocations);
          fs.mkdirSync(allocations);
        };
        for (let rounds = 2; rounds--; ) {
          await fail(2);
          same((await run({ script: 'true' })).state, 'finished');
        }
        await fail(3);
        assert.match(await drained('n1'), /3 jobs in a row could not start/);
      }),
    },
    'Ids, names or accounts in one filter of jobs; namesakes that `singleton` waits for': {
      namesakes: alone({}, async () => {
        await fill(500, () => held('chain'));
        for (const first of [1, 2]) assert.deepEqual(awaitedBy(await singleton('chain')), list(500, (n) => first - 1 + n));
      }),
      'a namesake behind 500 jobs whose names only hold its name': alone({}, async () => {
        await held('chain');
        await fill(500, (n) => held(`chain${n}`));
        assert.deepEqual(awaitedBy(await singleton('chain')), [1]);
      }),
    },
    "Commands on the agent's socket at once": {
      'in all, from 16 uids whose look-ups hang': alone(NO_NODES, async () => {
        const agent = await addAgent('n1');
        const socketPath = `${agent.folder}/agent.sock`;
        const connect = async (uid) => {
          process.seteuid(uid);
          const socket = net.connect(socketPath).on('error', () => {});
          process.seteuid(0);
          portal.atStop(() => socket.destroy());
          await once(socket, 'connect');
        };
        const call = () => api('GET /me', '', { authorization: '' }, { socketPath, agent: false });
        agent.stall();
        for (const n of list(1023, Number)) await connect(43_000 + (n % 16));
        const [last, beyond] = [call(), sleep(500).then(call)];
        refused(await beyond, 429, /Too many commands/);
        refused(await last, 503, /could not look up your account/);
      }),
    },
  },
};
