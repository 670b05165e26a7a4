// Reading the head's database, and making its history long.

import { portal } from './portal.js';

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
