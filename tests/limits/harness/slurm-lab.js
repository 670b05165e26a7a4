// A real Slurm beside the portal. user1 is the cluster's account, and the portal's administrator submits as user2.

import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { must, until } from './client.js';
import { portal } from './portal.js';
import { freePorts, labFile } from './servers.js';
import { alone } from './trials.js';

const script = labFile('slurm-lab');
const folder = `${process.env.NODEHOUSE_TEST_HOMES}/slurm`;
const PATH = `${folder}/bin:/usr/bin:/bin`;
// Jobs in the first never start, and user2 is not in the group of the second.
const SETTINGS = 'PartitionName=shut Nodes=cn1 State=DOWN\nPartitionName=theirs Nodes=cn1 AllowGroups=project1';

export const slurm = {
  /** Anyone may write there. */
  work: `${folder}/work`,

  /** As root, in `work`. */
  bash: (line) => String(execFileSync('bash', ['--norc', '-ec', line], { cwd: slurm.work, env: { PATH } })).trim(),

  /** Puts a script in a command's place, in which `$real` is the command. It runs in `work`. */
  replace(program, text) {
    const path = `${folder}/bin/${program}`;
    if (!fs.existsSync(`${path}.real`)) fs.linkSync(path, `${path}.real`);
    fs.writeFileSync(`${path}.new`, `#!/bin/sh\nreal=${path}.real\ncd ${slurm.work}\n${text}\n`, { mode: 0o755 });
    fs.renameSync(`${path}.new`, path);
  },
};

export const onSlurm = (trial, { config = '', ...setup } = {}) => alone(async () => {
  portal.atStop(() => {
    execFileSync(script, ['down', folder]);
    fs.rmSync(folder, { recursive: true });
  });
  execFileSync(script, ['up', folder, ...(await freePorts(3))], { input: SETTINGS });
  execFileSync('install', ['-d', '-m', '777', slurm.work]);
  config += `\n[[cluster]]\nname = 'big'\nkind = 'slurm'\naccount = 'user1'\npath = '${PATH}'\npoll_interval = '500ms'`;
  return { flags: [], asRoot: true, config, ...setup };
}, async () => {
  await must('PATCH /users/admin', { account: 'user2' });
  await until('…', (it) => !it.problem);
  await trial();
});
