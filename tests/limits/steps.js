import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { api, get, must, refused, run, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { addAgent } from './harness/real-agent.js';
import { listen } from './harness/servers.js';
import { frame, onFrames, simulate } from './harness/simulated-agent.js';
import { KiB, MiB, alone, count, edge, list, same, text } from './harness/trials.js';
import { eventually, stillWaits, takes } from './harness/waiting.js';

// The link makes it the built-in cluster's `srun`, whatever else the machine has.
const WITH_SRUN = () => ({ prepare: `ln -s ${portal.binary} srun` });

/** A job that holds this node. */
async function holding(nodes) {
  const { id } = await must('POST …/jobs', { script: 'sleep 600', nodes });
  await until(`…/jobs?ids=${id}&node=${nodes}`, ({ items }) => items.length);
  return id;
}

/** Posts a step as its caller, and gives the answer, with its output if it was taken. */
async function step(id, fields) {
  const server = net.createServer();
  const heard = new Promise((resolve) => server.on('connection', (keeper) => {
    let output = '';
    keeper.write(frame({ start: { variables: {} } }));
    onFrames(keeper, (packet) => (packet.ended ? (resolve(output), keeper.destroy()) : (output += atob(packet.output ?? packet.errors ?? ''))));
  }));
  const call_back = `127.0.0.1:${await listen(server)}`;
  const answer = await api(`POST …/jobs/${id}/steps`, { node: 'node1', command: 'echo ran', secret: 'a', call_back, ...fields });
  const json = answer.status < 400 ? await heard : answer.json;
  server.close();
  return { ...answer, json };
}
const stepEdge = (limit, cause, fields, output = () => 'ran\n') => async () => {
  const id = await holding('node1');
  await edge(limit, 422, cause, (n) => step(id, fields(n)), { check: (found, n) => same(found, output(n)) })();
};

/** Runs `nodehouse rsh` as one of the job's processes on node1 would. */
async function rsh(id, node) {
  const env = { NODEHOUSE_CLUSTER: 'main', NODEHOUSE_JOB_ID: id, NODEHOUSE_ADDRESS: '127.0.0.1', NODEHOUSE_SOCKET: portal.socket };
  const { uid, gid } = fs.statSync(portal.home);
  const child = spawn(portal.binary, ['rsh', '-n', node, 'echo ran'], { cwd: portal.home, env, uid, gid });
  portal.atStop(() => child.kill());
  const [output, errors, [status]] = await Promise.all([child.stdout.toArray(), child.stderr.toArray(), once(child, 'exit')]);
  return { status, text: errors.join('') + output.join('') };
}

/** An `rsh` whose step a simulated agent has taken, without dialling. */
async function unanswered() {
  const [agent] = await simulate(['n1']);
  const asked = new Promise((resolve) => agent.on('stream', (_, stream) => stream.on('frame', (it) => (stream.end(frame({ Ok: null })), resolve(it)))));
  const outcome = rsh(await holding('n1'), 'n1');
  return { outcome, ...(await asked) };
}

async function connect(address) {
  const socket = net.connect(address.split(':')[1], '127.0.0.1').on('error', () => {});
  portal.atStop(() => socket.destroy());
  await once(socket, 'connect');
  return socket;
}

/** What `srun` shows of two processes: the first prints each piece after a pause, and the second a line between them. */
async function interleaved(pieces) {
  pieces.forEach((piece, n) => portal.bash(`cat >piece${n}`, piece));
  const print = `for n in ${pieces.map((_, n) => n).join(' ')}; do cat piece$n; sleep 0.5; touch turn$n; sleep 0.5; done`;
  const interrupt = `for n in ${pieces.map((_, n) => n).join(' ')}; do until rm turn$n 2>&-; do sleep 0.05; done; echo other; done`;
  portal.bash('cat >both', `if ((SLURM_PROCID)); then ${interrupt}; else ${print}; fi`);
  const { id } = await run({ script: '#!/bin/bash\n#SBATCH -n 2 -o shown\n./srun bash both' });
  same((await get(`…/jobs/${id}`)).state, 'finished');
  return fs.readFileSync(`${portal.home}/shown`, 'utf8');
}

export default {
  'On a node': {
    "A step's command; its folder; its secret": {
      'a command': stepEdge(100 * KiB, /102,?400/, (n) => ({ command: 'echo ran #'.padEnd(n, 'x') })),
      'a folder': stepEdge(4095, /4,?095/, (n) => ({ work_dir: '/'.repeat(n - 3) + 'tmp', command: 'pwd -P' }), () => '/tmp\n'),
      'a secret': stepEdge(128, /128/, (n) => ({ secret: 'é'.repeat(n) })),
    },
    "A step's processes on one node; a line of theirs that `srun` keeps whole": {
      processes: alone(WITH_SRUN, async () => {
        const srun = async (n) => {
          const { id } = await must('POST …/jobs', { script: `#!/bin/bash\n#SBATCH -o shown\n./srun -O -n ${n} sh -c 'echo $SLURM_PROCID; sleep 5'` });
          await eventually('the job to end', async () => (await get(`…/jobs/${id}`)).ended_at, 240);
          return fs.readFileSync(`${portal.home}/shown`, 'utf8');
        };
        assert.deepEqual((await srun(1024)).trim().split('\n').map(Number).sort((a, b) => a - b), list(1024, (n) => n - 1));
        assert.match(await srun(1025), /More processors requested than permitted/);
        const id = await holding('node1');
        for (const processes of [1025, 1e9]) {
          refused(await step(id, { launch: { program: ['true'], processes, run: { task: 1, subtask: 1 }, takes_over: false } }), 422, /1,?024/);
        }
      }),
      'a line': alone(WITH_SRUN, async () => {
        same(await interleaved([text(64 * KiB), '\n']), `other\n${text(64 * KiB)}\nother\n`);
        same(await interleaved([text(64 * KiB + 1), '\n']), `${text(64 * KiB + 1)}other\n\nother\n`);
        const shown = await interleaved([text(10 * MiB), '\n']);
        same(count(shown, 'x'), 10 * MiB);
        assert(shown.indexOf('other') >= 10 * MiB - 64 * KiB, 'more than 64 KiB were held back');
      }),
      'a short line after a long one': alone(WITH_SRUN, async () => {
        const shown = await interleaved([text(64 * KiB - 1), '\nwho', 'le\n']);
        assert.match(shown.replace(/x+/, ''), /^whole$/m);
      }),
    },
    "A step's wait for its node to be ready; for its connection": {
      'a prologue that takes longer': alone({}, async () => {
        const { folder } = await addAgent('n1', '', { prologue: 'until [ -e go ]; do sleep 0.1; done' });
        const id = await holding('n1');
        const outcome = rsh(id, 'n1');
        refused(await takes(20, () => step(id, { node: 'n1' })), 503, /not yet ready on n1/);
        await stillWaits(outcome, 5);
        fs.writeFileSync(`${folder}/go`, '');
        assert.match((await outcome).text, /still trying.*not yet ready.*\nran\n$/);
      }),
      'a simulated node that never connects': alone({}, async () => {
        const { outcome } = await unanswered();
        refused(await takes(30, () => outcome), 1, /n1 did not connect to 127.0.0.1/);
      }),
    },
    'Connections to `rsh` that have not shown the secret': {
      "a simulated keeper's waits behind 64, until one closes": alone({}, async () => {
        const { outcome, call_back, secret } = await unanswered();
        const strangers = await Promise.all(list(63, () => connect(call_back)));
        const wrong = (await connect(call_back)).end(frame({ hello: { secret: 'wrong' } }));
        await once(wrong.resume(), 'close');
        await connect(call_back);
        const keeper = await connect(call_back);
        keeper.write(frame({ hello: { secret } }));
        const started = once(keeper, 'data');
        await stillWaits(started, 2);
        strangers.pop().destroy();
        await started;
        keeper.write(Buffer.concat([frame({ output: btoa('ran') }), frame({ ended: { exited: 0 } })]));
        assert.deepEqual(await outcome, { status: 0, text: 'ran' });
      }),
      '640 silent ones are closed after 30 s': alone({}, async () => {
        const { outcome, call_back } = await unanswered();
        await takes(30, async () => {
          const strangers = await Promise.all(list(640, () => connect(call_back)));
          await Promise.race(strangers.map((socket) => new Promise((resolve) => socket.resume().on('close', resolve))));
        });
        refused(await outcome, 1, /did not connect/);
      }),
    },
  },
};
