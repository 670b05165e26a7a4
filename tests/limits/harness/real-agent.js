// Further agents, with settings of their own, inside the portal's cgroup.

import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { api, must, until } from './client.js';
import { agentsPort, portal } from './portal.js';
import { invite } from './simulated-agent.js';
import { eventually } from './waiting.js';

/** One of root's. `scripts` are the prologue and the epilogue. Gives its folder, which every account can enter, once it is online. */
export async function addAgent(name, settings = '', scripts = {}) {
  const folder = fs.mkdtempSync(`${process.env.NODEHOUSE_TEST_HOMES}/${name}-`);
  portal.atStop(() => fs.rmSync(folder, { recursive: true }));
  fs.chmodSync(folder, 0o755);
  for (const [script, text] of Object.entries(scripts)) {
    fs.writeFileSync(`${folder}/${script}`, `#!/bin/bash\ncd ${folder}\n${text}`, { mode: 0o755 });
    settings += `\n${script} = '${script}'`;
  }
  fs.writeFileSync(`${folder}/agent.toml`, `name = '${name}'\ncores = 4\npin = false\ndata_dir = 'data'\nsocket = 'agent.sock'\n${settings}`);
  await must('PATCH /settings', { auto_drain_percent: 100 });
  const words = [portal.binary, 'agent', `--config=${folder}/agent.toml`, `--head=127.0.0.1:${agentsPort()}`];
  const { pid } = portal.spawn(['unshare', '--mount', ...words], { NODEHOUSE_JOIN: await invite() });
  await until(`…/nodes?nodes=${name}`, ({ items }) => items[0]?.state === 'online' && items[0].memory_installed_mb);
  return {
    folder,
    pid,
    /** From now on its look-ups of accounts never end, as when a directory hangs. The mount is the agent's alone. */
    stall() {
      execFileSync('mkfifo', [`${folder}/silence`]);
      execFileSync('nsenter', [`--mount=/proc/${pid}/ns/mnt`, 'mount', '--bind', `${folder}/silence`, '/etc/passwd']);
    },
  };
}

/**
 * Starts a real agent of user1's with these settings, inside the cgroup. `before` is a script of root's in the agent's own mount
 * namespace, and `wrapper` a command that leads to another.
 */
export async function startAgent(name, settings, { variables, before = '', wrapper = ['unshare', '--mount'] } = {}) {
  portal.bash(`cat >${name}.toml`, settings);
  const agent = [portal.binary, 'agent', `--name=${name}`, `--config=${name}.toml`, `--data=${name}`, `--head=127.0.0.1:${agentsPort()}`];
  const script = `cd; ${before}\nexec setpriv --reuid user1 --regid user1 --init-groups "$@" 2>${name}.log`;
  return portal.spawn([...wrapper, 'sh', '-ec', script, 'sh', ...agent], { NODEHOUSE_JOIN: await invite(), ...variables });
}

export const agentsLog = (name) => fs.readFileSync(`${portal.home}/${name}.log`, 'utf8');

/** The node, once it has joined and is as wanted. */
export const nodeWhen = (name, isReady = () => true, seconds) => eventually(`the node ${name}`, async () => {
  const { status, json } = await api(`GET …/nodes/${name}`);
  return status === 200 && json.health === 'ok' && isReady(json) && json;
}, seconds);
