// Further agents, with root and settings of their own, inside the portal's cgroup.

import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { must, until } from './client.js';
import { portal } from './portal.js';
import { agentsPort, invite } from './simulated-agent.js';

/** `scripts` are the prologue and the epilogue. Gives its folder, which every account can enter, once it is online. */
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
