import { all, api, must, page, refused, send, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { KiB, MiB, alone, edge, fill, list, names, room, same, text } from './harness/trials.js';

const PASSWORD = 'Plain-Words-4711';
const signIn = (username, password) => send('POST /login', new URLSearchParams({ username, password }), { authorization: '' });
const addUser = (name, password) => api('POST /users', { name, password, local: true });
const roster = (rows, titles = 0) => api('POST /user-imports/preview?local=true', `${'Title\n'.repeat(titles)}login\n${names(rows, 'user').join('\n')}`);

const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ';

async function throttled(failures, nameOf) {
  for (const n of list(failures, Number)) same((await signIn(nameOf(n), 'wrong')).status, 401);
  refused(await signIn(nameOf(failures + 1), 'wrong'), 429, /Too many/);
}

export default {
  'Sign-in': {
    'A local password': {
      longest: edge(1024, 422, /1,?024/, (n) => addUser(`user${n}`, PASSWORD.padEnd(n, 'é')), {
        check: async () => taken(await signIn('user1024', PASSWORD.padEnd(1024, 'é'))),
      }),
      shortest: async () => {
        refused(await addUser('user8', PASSWORD.slice(0, 7)), 422, /8/);
        taken(await addUser('user8', PASSWORD.slice(0, 8)));
      },
    },
    'A typed name; a typed password': {
      'only the refusals': async () => {
        for (const typed of [[text(257), PASSWORD], [text(MiB), PASSWORD], ['admin', text(1025)], ['admin', text(MiB)]]) same((await signIn(...typed)).status, 401);
      },
    },
    'Failed sign-ins in five minutes': {
      'for a name': alone({}, () => throttled(10, () => 'user2')),
      'from an address': alone({}, () => throttled(50, (n) => `user${n}`)),
    },
    'Passwords that are hashed at once': {
      '40 at once wait, and fit in memory': async () => (await Promise.all(list(40, (n) => addUser(`user${100 + n}`, PASSWORD)))).forEach(taken),
    },
    "One person's sign-ins; unused one-time links": {
      'sign-ins': alone({}, async () => {
        await must('PATCH /users/admin', { password: PASSWORD });
        await fill(105, () => signIn('admin', PASSWORD));
        same((await all('/sign-ins')).length, 100);
        await page('/account');
      }),
    },
    "One person's tokens; a token's life, if it has an end": {
      'tokens, with the one that `up` made': alone({}, room(99, 409, /100/, (n) => api('POST /tokens', { name: `n${n}` }), () => page('/tokens'))),
      life: edge(3650, 422, /3,?650/, (n) => api('POST /tokens', { name: 'a', expires_in_days: n })),
    },
    'Rows of an import; rows above its headings': {
      rows: edge(2000, 422, /2,?000/, roster, { check: (it, n) => same(it.rows.length, n) }),
      'rows above': edge(19, 422, /first 20 rows/, (n) => roster(1, n)),
    },
    'A pasted SSH key; `authorized_keys`': {
      'a key': edge(8 * KiB, 422, /too long/, (n) => api('POST …/ssh-keys', { key: KEY.padEnd(n, 'x') })),
      authorized_keys: edge(MiB, 409, /1 MiB/, (n) => {
        portal.bash('mkdir -p .ssh; cat >.ssh/authorized_keys', `${KEY}\n`.repeat(n / 80).slice(0, n));
        return api('GET …/ssh-keys');
      }, { check: () => page('/account/ssh-keys') }),
    },
  },
};
