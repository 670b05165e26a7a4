// The head's clock, for trials in which time passes.

import { setTimeout as sleep } from 'node:timers/promises';
import { portal } from './portal.js';

/** Adds to a setup a clock that `setClockAhead` moves. It has no node, which a jump would make look lost. */
export const withClock = ({ prepare = '', ...setup } = {}) => ({
  ...setup,
  flags: ['--nodes=0'],
  prepare: `echo +0 >clock; ln -s /usr/lib/*/faketime/libfaketimeMT.so.1 faketime.so; ${prepare}`,
  variables: {
    // Only the head finds it there. In the shell of root's before it, the library would make a semaphore that the head cannot open.
    LD_PRELOAD: '$ORIGIN/user1/faketime.so',
    FAKETIME_TIMESTAMP_FILE: `${portal.home}/clock`,
    FAKETIME_CACHE_DURATION: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '0',
    NO_FAKE_STAT: '1',
  },
});

/** Of the true time. */
export async function setClockAhead(seconds) {
  portal.bash(`echo +${seconds} >next; mv next clock`);
  // The library leaves these behind when it is killed.
  portal.bash(`for id in $(pgrep -f '^${portal.binary} up'); do rm -f /dev/shm/faketime_shm_$id /dev/shm/sem.faketime_sem_$id; done`);
  await sleep(3000);
}
