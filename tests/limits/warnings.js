import { send, submit, taken } from './harness/client.js';
import { count, cut, list, names, same } from './harness/trials.js';

const unknown = (n) => `#!/bin/sh\n${names(n, '#SBATCH --unknown').join('\n')}\ntrue`;
const file = (n) => `<Job>${'<Odd/>'.repeat(n)}<Tasks><Task CommandLine="true"/></Tasks></Job>`;

/** How many warnings hold `words`. If some of the `n` are missing, another says how many. */
async function shown(job, words, n) {
  const { warnings } = taken(await submit(job));
  const found = warnings.filter((it) => it.includes(words)).length;
  if (n > found) same(warnings.filter((it) => it.replaceAll(',', '').includes(`${n - found} more`)).length, 1);
  return found;
}

export default {
  'Batch scripts': {
    'Warnings of one kind for a script; for a job': {
      'unknown options': cut(10, (n) => shown({ held: true, script: unknown(n) }, 'is an unknown option', n), 40_000),
      'variables that are not expanded': cut(10, (n) => {
        const options = 'job-name output error input comment wckey mail-user mcs-label network context acctg-freq batch prefer'.split(' ');
        return shown({ held: true, script: `#!/bin/sh\n${options.slice(0, n).map((it) => `#SBATCH --${it}=$A\n`).join('')}true` }, 'expands no variables');
      }, 13),
      'a job': cut(50, (n) => shown({ held: true, tasks: list(n, () => ({ script: unknown(1) })) }, 'is an unknown option', n), 1000),
    },
  },
  'HPC Pack': {
    'Warnings of a file; of a reply of `/hpc`': {
      'a file': cut(50, (n) => shown(file(n), 'Odd is unknown', n), 240_000),
      'a reply': cut(20, async (n) => {
        const answer = await send('POST /hpc/jobs/jobFile', file(n), { 'content-type': 'application/xml' });
        taken(answer);
        return count(answer.headers['nodehouse-warning'], 'Odd is unknown');
      }, 240_000),
    },
  },
};
