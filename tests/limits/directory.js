// With a real OpenLDAP, or Samba as Active Directory.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { api, get, must, page, pages, refused, send, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { freePort, lab, listen, silentServer, whileFrozen } from './harness/servers.js';
import { alone, edge, fill, list, names, same, text } from './harness/trials.js';
import { takes } from './harness/waiting.js';

const PASSWORD = 'Lab-User-Pass-1';
let server;

const setup = (settings, urls = [server.TLS_URL]) => ({
  prepare: `echo '${fs.readFileSync(server.CA)}' >ca.pem; echo ${server.SERVICE_PASSWORD} >password`,
  config: `[directory]
    url = ${JSON.stringify(urls)}
    ca_file = "ca.pem"
    base_dn = "${server.BASE}"
    bind_dn = "${server.SERVICE_DN}"
    bind_password_file = "password"
    recheck_after = "0s"
    ${settings}`,
});
const startOpenLdap = async () => (server = lab('ldap-lab', await freePort(), await freePort()));
const openLdap = async () => (await startOpenLdap(), setup('timeout = "60s"'));

function samba() {
  server = lab('ad-lab', `127.78.${(process.pid >> 8) & 255}.${(process.pid % 254) + 1}`);
  return setup('timeout = "60s"\nkind = "ad"');
}

/** Adds or changes entries, as the directory's own administrator. */
function write(entries) {
  const words = ['-x', '-H', server.TLS_URL, '-D', server.ROOT_DN, '-w', server.ROOT_PASSWORD];
  const env = { ...process.env, LDAPTLS_CACERT: server.CA };
  execFileSync('ldapadd', words, { input: `${entries.join('\n\n')}\n`, env, stdio: ['pipe', 'ignore', 'pipe'] });
}

const lines = (attribute, values) => values.map((value) => `\n${attribute}: ${value}`).join('');
const dnOf = (login) => `uid=${login},${server.PEOPLE}`;
const person = (login) => `dn: ${dnOf(login)}\nobjectClass: inetOrgPerson\ncn: Some One\nsn: One`;
const posixGroup = (name, logins = []) => `dn: cn=${name},${server.POSIX_GROUPS}\nobjectClass: posixGroup\ngidNumber: 30000${lines('memberUid', logins)}`;
const adGroup = (name, members = []) => `dn: CN=${name},${server.GROUPS}\nobjectClass: group\nsAMAccountName: ${name}${lines('member', members)}`;

const signIn = (username) => send('POST /login', new URLSearchParams({ username, password: PASSWORD }), { authorization: '' });
const addUser = (name, groups) => api('POST /users', { name, groups, password: PASSWORD });
const longestLogin = (limit) => edge(limit, 422, new RegExp(String(limit)), (n) => addUser('user9'.padEnd(n, 'x')), {
  far: limit === 20 ? 32 : 320,
  check: async ({ name }) => taken(await signIn(name)),
});

/** `grow(size, before)` makes so many, and gives the list's path and the page that shows it. */
const partial = (grow, far = 10_000) => async () => {
  for (const [size, before] of [[1000, 0], [1001, 1000], [far, 1001]]) {
    const [path, shown] = grow(size, before);
    const { items, next, is_partial } = await get(`${path}${path.includes('?') ? '&' : '?'}limit=1000`);
    assert.deepEqual([items.length, next, is_partial], [1000, null, size > 1000]);
    await page(shown);
  }
};
const members = (size) => [`/groups/of${size}/members`, `/groups/of${size}`];

export default {
  'Sign-in': {
    'A typed name; a typed password': {
      'the longest name, of someone in OpenLDAP': alone(openLdap, edge(256, 401, /wrong/, (n) => {
        write([`dn: cn=n${n},${server.PEOPLE}\nobjectClass: inetOrgPerson\nsn: One\nuid: ${text(n)}\nuserPassword: ${PASSWORD}`]);
        return signIn(text(n));
      })),
    },
    "The directory's answer": {
      'a silent stand-in before OpenLDAP, which is then frozen': alone(async () => {
        await startOpenLdap();
        return setup('timeout = "5s"', [`ldaps://127.0.0.1:${await listen(silentServer())}`, server.TLS_URL]);
      }, async () => {
        taken(await takes(5, () => signIn('user1')));
        assert.match(portal.log(), /did not answer within 5s.*going on with/);
        await whileFrozen(Number(fs.readFileSync(`${server.folder}/slapd.pid`)), async () => {
          for (const answer of await takes(10, () => Promise.all([signIn('user1'), ...list(50, () => api('GET /groups'))]))) refused(answer, 503, /not answering/);
        });
        taken(await signIn('user1'));
      }),
    },
    'The groups that one person is in': {
      'in OpenLDAP': alone(openLdap, async () => {
        // Their primary group is one.
        const join = (before, size) => write(names(size).slice(before).map((name) => posixGroup(name, ['outsider1'])));
        join(1, 5000);
        const cookie = (await signIn('outsider1')).headers['set-cookie'][0].split(';')[0];
        const me = () => api('GET /me', '', { authorization: '', cookie });
        taken(await me());
        same((await get('/users/outsider1/diagnosis')).groups.length, 5000);
        await page('/users/outsider1');
        for (const sizes of [[5000, 5001], [5001, 20_000]]) {
          join(...sizes);
          refused(await signIn('outsider1'), 409, /more groups than/);
          refused(await api('POST /users/outsider1/reset-password', {}), 409, /more groups than/);
          same((await me()).status, 403);
        }
      }),
    },
    'People or groups that one search finds; listed members of a group': {
      people: alone(openLdap, partial((size, before) => {
        write(names(size, 'many').slice(before).map(person));
        return ['/user-search?q=many', '/users?q=many'];
      })),
      groups: alone(openLdap, partial((size, before) => {
        write(names(size, 'many').slice(before).map((name) => posixGroup(name)));
        return ['/groups?q=many', '/groups?q=many'];
      })),
      'members by login': alone(openLdap, partial((size) => (write([posixGroup(`of${size}`, names(size))]), members(size)), 100_000)),
      'members by DN': alone(openLdap, partial((size, before) => {
        write([...names(size).slice(before).map(person), `dn: cn=of${size},${server.GROUPS}\nobjectClass: groupOfNames${lines('member', names(size).map(dnOf))}`]);
        return members(size);
      })),
      'members in Active Directory': alone(samba, partial((size, before) => {
        write([...names(size).slice(before).map((name) => adGroup(name)), adGroup(`of${size}`, names(size).map((name) => `CN=${name},${server.GROUPS}`))]);
        return members(size);
      }, 1600)),
    },
    'Words of a search; password policies that are read': {
      'words, for the directory and for local accounts': alone(openLdap, async () => {
        await must('POST /users', { name: 'user6', display_name: 'Local Two', local: true });
        const found = async (fitting, others) => (await get(`/user-search?q=${'Two+'.repeat(fitting)}${'q+'.repeat(others)}`)).items.map((it) => it.name);
        assert.deepEqual(await found(4, 1), []);
        for (const others of [1, 45]) assert.deepEqual((await found(5, others)).filter((name) => name.startsWith('user')), ['user2', 'user6']);
      }),
      policies: alone(openLdap, async () => {
        const policy = (name) => `cn=${name},ou=policies,${server.BASE}`;
        // The lab has three.
        write(names(1000).slice(3).map((name) => `dn: ${policy(name)}\nobjectClass: device\nobjectClass: pwdPolicy\npwdAttribute: userPassword\npwdMaxAge: 86400`));
        for (const [name, end] of [['n100', '2020-01-02T00:00:00Z'], ['n101', null], ['n1000', null]]) {
          write([`dn: ${dnOf('expired1')}\nchangetype: modify\nreplace: pwdPolicySubentry\npwdPolicySubentry: ${policy(name)}`]);
          same((await get('/users/expired1/diagnosis')).standing.password_expires_at, end);
        }
        await pages('/users?only=expiring', '/users/expired1');
      }),
    },
    'A new login or group in the directory; its further groups': {
      'a login': alone(openLdap, longestLogin(32)),
      'a login in Active Directory': alone(samba, longestLogin(20)),
      'a group': alone(openLdap, edge(32, 422, /32/, (n) => api('POST /groups', { name: text(n) }))),
      'further groups': alone(openLdap, async () => {
        await fill(50, (n) => api('POST /groups', { name: `n${n}` }));
        await edge(50, 422, /50/, (n) => addUser(`user${n}`, names(n)), {
          check: async () => same((await get('/users/user50/diagnosis')).groups.filter((name) => name.startsWith('n')).length, 50),
        })();
      }),
    },
  },
};
