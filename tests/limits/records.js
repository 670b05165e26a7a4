// What the trials of long histories, logs and readings share.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { api } from './client.js';
import { portal } from './portal.js';
import { agentsPort, invite } from './simulated-agent.js';

export const within = (found, least, most, what) => assert(found >= least && found <= most, `${what}: wanted ${least} to ${most}, got ${found}`);
export const since = (began) => (Date.now() - began) / 1000;

/** Gives what `find` gives, once that is something. */
export async function eventually(what, find, seconds = 90) {
  for (const began = Date.now(); ; await sleep(200)) {
    const found = await find();
    if (found) return found;
    assert(since(began) < seconds, `waited ${seconds} s for ${what}`);
  }
}

export const figure = (query, file) => Object.values(portal.sql(query, file)[0])[0];
/** A table of SQL whose `value` goes from 1 up. */
export const series = (length) => `generate_series(1, ${length})`;

/** Adds copies of the rows that `source` names. `changes` has SQL for some columns, in which `value`, or `copies.value`, counts them. */
export function copy(source, times, changes) {
  const table = source.split(' ')[0];
  const columns = portal.sql(`SELECT name FROM pragma_table_info('${table}')`).map(({ name }) => changes[name] ?? `it.${name}`);
  portal.sql(`INSERT INTO ${table} SELECT ${columns} FROM (SELECT * FROM ${source}) it, ${series(times)} copies`);
}

/** Only while the head is away. They are newer than all other jobs, and have no tasks. */
export function copyJob(id, times, changes) {
  copy(`jobs WHERE id = ${id}`, times, { key: '(SELECT last_key FROM head) + value', id: '(SELECT last_job_id FROM clusters) + value', ...changes });
  portal.sql(`UPDATE head SET last_key = last_key + ${times}; UPDATE clusters SET last_job_id = last_job_id + ${times}`);
}

/** Only while the head is away. Their agents never come. */
export const copyNode = (times) => copy("nodes WHERE name = 'node1'", times, { key: 'NULL', name: "printf('n%05d', value)", sort_name: "printf('n%09d', value)", fingerprint: "'n' || value" });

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
export const nodeWhen = (name, isReady = () => true, seconds = 90) => eventually(`the node ${name}`, async () => {
  const { status, json } = await api(`GET …/nodes/${name}`);
  return status === 200 && json.health === 'ok' && isReady(json) && json;
}, seconds);
