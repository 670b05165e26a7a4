// Guessing a password, the code that follows it, and getting a new one. Mail goes to a real aiosmtpd.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { api, must, refused, send, taken } from './harness/client.js';
import { setClockAhead, withClock } from './harness/clock.js';
import { portal } from './harness/portal.js';
import { daemon, freePort, listen, silentServer } from './harness/servers.js';
import { DAY, alone, count, fill, list, same, slow } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const [PASSWORD, HOUR] = ['Plain-Words-4711', 3600];
let smtp;

/** As a proxy on loopback passes it on, from the nth address. */
const form = (path, fields, from = 0) =>
  send(`POST ${path}`, new URLSearchParams(fields), { authorization: '', 'x-forwarded-for': `10.${from >> 16}.${(from >> 8) & 255}.${from & 255}` });
const signIn = (username, password = PASSWORD, from) => form('/login', { username, password }, from);
const askForMail = (username, from) => form('/login/forgot', { username }, from);
const addUser = (name) => api('POST /users', { name, password: PASSWORD, mail: `${name}@example.test` });

async function logged(words, times) {
  await eventually(`the log to say "${words}" ${times} times`, () => count(portal.log(), words) >= times);
  same(count(portal.log(), words), times);
}

async function fail(name, times) {
  for (const status of list(times, () => 401)) same((await signIn(name, 'wrong')).status, status);
}
const isBlocked = async (name) => refused(await signIn(name, 'wrong'), 429, /Too many/);

const mailTo = (port) => ({
  config: `web = { public_url = "http://portal.invalid", trusted_proxies = ["127.0.0.1"] }
    mail = { host = "127.0.0.1", port = ${port}, security = "none", from = "hpc@example.test" }`,
});

async function withMail() {
  const port = await freePort();
  smtp = await daemon(['/usr/bin/python3', '-u', '-m', 'aiosmtpd', '-n', '-d', '-l', `127.0.0.1:${port}`], 'is listening');
  return mailTo(port);
}
const withMailAndClock = async () => withClock(await withMail());

const mailedLinks = () => [...smtp.printed.replace(/=\r?\n/g, '').replaceAll('=3D', '=').matchAll(/token=([\w-]{43})/g)].map((match) => match[1]);

async function mailedLink(name) {
  const before = mailedLinks().length;
  taken(await askForMail(name));
  await eventually('a mail', () => mailedLinks().length > before);
  return mailedLinks().at(-1);
}
const linkByHand = async (name) => (await must(`POST /users/${name}/reset-link`, {})).url.split('token=')[1];
const look = (token) => send(`GET /login/reset?token=${token}`, '', { authorization: '' });
const isVoid = async (token) => refused(await form('/login/reset', { token, password: PASSWORD, again: PASSWORD }), 404, /Ask for a new one/);

/** Gives user2 a second factor, and gives its recovery codes. */
async function enrol() {
  await addUser('user2');
  await must('PATCH /settings', { second_factor_roles: ['user'] });
  const asking = taken(await signIn('user2'));
  const code = String(execFileSync('oathtool', ['--totp', '--base32', asking.match(/id="totp-key">([^<]*)/)[1]])).trim();
  return taken(await form('/login/code', { ticket: ticketIn(asking), code })).match(/id="recovery-codes">([^<]*)/)[1].trim().split('\n');
}
const ticketIn = (html) => html.match(/name="ticket" value="([^"]*)/)[1];
const newTicket = async () => ticketIn(taken(await signIn('user2')));

export default {
  'Sign-in': {
    'Failed sign-ins in five minutes': {
      'the five minutes': alone(withClock(), async () => {
        await fail('user2', 10);
        await setClockAhead(270);
        await isBlocked('user2');
        await setClockAhead(300);
        await fail('user2', 1);
      }),
    },
    'Names and addresses whose failures are counted': {
      // Asking for a mail is the one try that waits for no hash. All must come within the five minutes.
      'slow: three names and an address, and the rest are addresses that ask for a mail': slow(alone(withMail, async () => {
        await Promise.all([fail('user2', 10), fail('user3', 9), fail('user4', 9)]);
        await fill(100_000 - 5, (n) => askForMail('', n));
        await fail('user3', 1);
        await isBlocked('user3');
        taken(await askForMail('', 100_000));
        await fail('user4', 10);
        for (const name of ['user2', 'user3', 'user4']) await isBlocked(name);
      })),
    },
    "One person's sign-ins; unused one-time links": {
      links: alone({}, async () => {
        const links = list(7, () => taken(portal.command(['admin-link', '--data=data'])).match(/token=(\S+)/)[1]);
        for (const token of links.splice(0, 2)) refused(await form('/login/link', { token }), 401, /prints a new one/);
        for (const token of links) taken(await form('/login/link', { token }));
      }),
    },
    "The wait for a second factor's code; one person's waiting sign-ins": {
      'the wait': alone(withClock(), async () => {
        const codes = await enrol();
        const [early, late] = [await newTicket(), await newTicket()];
        await setClockAhead(570);
        taken(await form('/login/code', { ticket: early, code: codes.pop() }));
        await setClockAhead(600);
        refused(await form('/login/code', { ticket: late, code: codes.pop() }), 401, /Sign in again/);
      }),
      'of 50 sign-ins, the last five wait': alone({}, async () => {
        const [codes, tickets] = [await enrol(), []];
        while (tickets.length < 50) tickets.push(await newTicket());
        for (const ticket of tickets.splice(0, 45)) refused(await form('/login/code', { ticket, code: codes[0] }), 401, /Sign in again/);
        for (const ticket of tickets) taken(await form('/login/code', { ticket, code: codes.pop() }));
      }),
    },
    "A reset link's life": {
      'by mail and by hand': alone(withMailAndClock, async () => {
        await addUser('user2');
        const [byHand, mailed] = [await linkByHand('user2'), await mailedLink('user2')];
        for (const [link, life] of [[mailed, HOUR], [byHand, DAY]]) {
          await setClockAhead(life - 60);
          taken(await look(link));
          await setClockAhead(life);
          await isVoid(link);
        }
      }),
      'which links a new one voids': alone(withMail, async () => {
        await addUser('user2');
        const [byHand, first, second] = [await linkByHand('user2'), await mailedLink('user2'), await mailedLink('user2')];
        await isVoid(first);
        for (const link of [byHand, second]) taken(await look(link));
        taken(await look(await linkByHand('user2')));
        for (const link of [byHand, second]) await isVoid(link);
      }),
    },
    'Reset mails in five minutes': {
      'to a person': alone(withMailAndClock, async () => {
        await addUser('user2');
        await fill(30, (n) => askForMail('user2', n));
        await logged('user2 was sent several', 27);
        await eventually('three mails', () => mailedLinks().length === 3);
        await setClockAhead(270);
        taken(await askForMail('user2'));
        await logged('user2 was sent several', 28);
        await setClockAhead(300);
        await mailedLink('user2');
        same(mailedLinks().length, 4);
      }),
      'from an address, which can still sign in': alone(withMail, async () => {
        await addUser('user2');
        await fill(50, (n) => askForMail(`nobody${n}`));
        taken(await askForMail('user2', 1));
        taken(await signIn('user2'));
        refused(await askForMail('user2'), 429, /Too many links/);
      }),
    },
    "The mail server's answer; reset mails under way": {
      'to a silent stand-in': alone(async () => mailTo(await listen((smtp = silentServer()))), async () => {
        let connections = 0;
        smtp.on('connection', () => connections++);
        await fill(11, (n) => addUser(`user${n + 1}`));
        await takes(30, async () => {
          for (const times of [32, 288]) await fill(times, (n) => askForMail(`user${(n % 11) + 2}`, n));
          await logged('32 others are under way', 288);
          await logged('the mail server does not answer', 32);
        });
        assert.equal(connections, 32);
        await addUser('user13');
        taken(await askForMail('user13'));
        await eventually('a further mail to be tried', () => connections === 33);
      }),
    },
  },
};
