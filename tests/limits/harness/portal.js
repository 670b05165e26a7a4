// A `nodehouse up` of user1's, in a memory cgroup that also holds its agent, workers, shells and jobs.

import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

export const CAP_MB = 512;
const read = (path) => fs.readFileSync(path, 'utf8');
const folder = process.env.NODEHOUSE_TEST_HOMES;
const [binary, home, log] = ['nodehouse', 'user1', 'log'].map((name) => `${folder}/${name}`);
const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'user1'])));
const env = { PATH: '/usr/bin:/bin', HOME: home, USER: 'user1' };

const v1 = read('/proc/self/cgroup').match(/:memory:(.*)/);
const group = `/sys/fs/cgroup${v1 ? `/memory${v1[1]}` : ''}/nodehouse-limits-${process.pid}`;
const caps = (bytes) => (v1 ? { limit_in_bytes: bytes, swappiness: 0 } : { max: bytes, 'swap.max': 0 });
const figure = (file, name) => Number(read(`${group}/memory.${file}`).match(new RegExp(`^${name} (\\d+)`, 'm'))[1]);
const cleanUps = [];
let head, launch;

export const agentsPort = () => Number(read(`${home}/data/agents-port`));

/** An agent with root makes a group for each job: below ours, and in v1 also under the other controllers. */
function clear(rounds) {
  const controllers = v1 ? [...read('/proc/self/cgroup').matchAll(/^\d+:([a-z_,]+):(.*)/gm)].map(([, name, own]) => `/sys/fs/cgroup/${name}${own}`) : [];
  const script = `for job in "$0"/nodehouse-*/; do for own; do rmdir "$own/$(basename "$job")"; done; done; rmdir "$0"/*/ "$0"`;
  while (rounds-- && fs.existsSync(group)) {
    spawnSync('sh', ['-c', `kill -KILL $(cat "$0"/cgroup.procs "$0"/*/cgroup.procs); sleep 0.05; grep -qs . "$0"/*/cgroup.procs || { ${script}; }`, group, ...controllers]);
  }
}

export const portal = {
  home,
  binary,
  log: () => read(log),
  isUp: false,
  socket: `${home}/data/nodes/node1/agent.sock`,

  /** A copy, since user1 may not be able to reach the original. */
  install(original) {
    execFileSync('install', [original, binary]);
    process.on('exit', portal.stop);
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(1));
  },

  /**
   * Begins afresh. `prepare` is a script that runs first, and `variables` are the head's and the agents'.
   * A setup may be a function, which starts other servers outside the cgroup and gives the rest.
   */
  async start(setup = {}) {
    portal.stop();
    execFileSync('find', [home, '-mindepth', '1', '-delete']);
    const { flags = ['--cores=32'], config = '', prepare = '', variables, asRoot, capMb = CAP_MB } = typeof setup === 'function' ? await setup() : setup;
    portal.bash(`cat >head.toml; ${prepare}`, config);
    fs.writeFileSync(log, '');
    fs.mkdirSync(group);
    for (const [name, value] of Object.entries(caps(capMb * 2 ** 20))) fs.writeFileSync(`${group}/memory.${name}`, String(value));
    const user = asRoot ? '' : `setpriv --reuid ${uid} --regid ${gid} --init-groups`;
    launch = async (address) => {
      const up = [binary, 'up', '--data=data', '--config=head.toml', `--listen=${address}`, ...flags];
      fs.rmSync(`${home}/data/env`, { force: true });
      head = portal.spawn(['sh', '-c', `exec ${user} "$@" >>"$0" 2>&1`, log, ...up], variables);
      for (const began = Date.now(); !fs.existsSync(`${home}/data/env`); await sleep(20)) {
        if (head.exitCode !== null || Date.now() - began > 120_000) throw new Error(`The portal did not start: ${read(log)}`);
      }
      const [url, token] = ['URL', 'TOKEN'].map((name) => read(`${home}/data/env`).match(`NODEHOUSE_${name}=(.*)`)[1]);
      Object.assign(portal, { url, token, isUp: true });
    };
    await launch('127.0.0.1:0');
  },

  /** Kills the head, and starts it again once `meanwhile` is done. */
  async restart(meanwhile) {
    head.kill('SIGKILL');
    await once(head, 'exit');
    await meanwhile?.();
    await launch(new URL(portal.url).host);
  },

  /** A process of root's inside the cgroup, which ends with the portal. */
  spawn: (words, variables) => spawn('sh', ['-c', 'echo $$ >"$0/cgroup.procs" && exec "$@"', group, ...words], { cwd: home, env: { ...env, ...variables }, stdio: 'ignore' }),

  /** `cleanUp` must not be async, since it may run as this process exits. */
  atStop: (cleanUp) => cleanUps.push(cleanUp),

  stop() {
    portal.isUp = false;
    clear(40);
    // A process that is frozen, or waits for a hung mount, dies only after these.
    while (cleanUps.length) cleanUps.pop()();
    clear(Infinity);
  },

  /** Changes the head's database behind its back, to make time pass or history long. Gives the rows of the last statement. */
  sql(statements, file = 'state') {
    const path = `${home}/data/${file}.sqlite`;
    const options = { input: statements, uid: fs.statSync(path).uid, gid, env, maxBuffer: Infinity };
    const json = String(execFileSync('sqlite3', ['-bail', '-json', '-cmd', '.timeout 30000', path], options));
    return JSON.parse(json.slice(json.lastIndexOf('\n[') + 1) || '[]');
  },

  /** Samples the memory that the kernel cannot take back, which leaves out its cache of files. */
  watchMemory() {
    let peak = 0;
    const sample = () => (peak = Math.max(peak, Math.round(figure('stat', v1 ? 'total_rss' : 'anon') / 2 ** 20)));
    const timer = setInterval(sample, 10);
    return { end: () => (clearInterval(timer), sample()) };
  },

  harm() {
    const kills = figure(v1 ? 'oom_control' : 'events', 'oom_kill');
    const ending = head.signalCode ?? head.exitCode;
    const complaint = read(log).match(/.*(panicked|starting it again).*/)?.[0];
    return [kills && `processes killed for want of memory: ${kills}`, ending !== null && `the head ended: ${ending}`, complaint].filter(Boolean);
  },

  /** These two run as user1, in its home, outside the cgroup. */
  bash: (script, input) => String(execFileSync('bash', ['-ec', script], { cwd: home, env, uid, gid, input })),
  command(words) {
    const { status, stdout, stderr } = spawnSync(binary, words, { cwd: home, env, uid, gid, timeout: 60_000 });
    return { status: status === 0 ? 200 : 'refused', text: `${stdout}${stderr}` };
  },
};
