// With the real provider of tests/lab.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import http from 'node:http';
import { Readable, pipeline } from 'node:stream';
import { refused, send, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { daemon, freePort, labFile, listen, whileFrozen } from './harness/servers.js';
import { MiB, alone, edge, list, text } from './harness/trials.js';
import { takes } from './harness/waiting.js';

/** Nobody connects to it. */
const PUBLIC_URL = 'http://portal.invalid';
const ACCOUNTS = `${portal.home}/accounts.json`;
let provider;

const setup = (port) => ({
  prepare: "echo 'Lab Secret:+1' >secret",
  config: `web.public_url = "${PUBLIC_URL}"\n[oidc]\nissuer = "http://127.0.0.1:${port}"\nclient_id = "nodehouse"\nclient_secret_file = "secret"`,
});

async function real() {
  const port = await freePort();
  provider = await daemon([process.execPath, labFile('oidc-provider.js'), port, PUBLIC_URL, ACCOUNTS], 'The provider listens');
  return setup(port);
}

const endless = async () => setup(await listen(http.createServer((_, response) => pipeline(Readable.from(Array(10_000).fill(text(MiB))), response, () => {}))));

const begin = () => send('GET /auth/oidc', '', { authorization: '' });
const pair = (cookie) => cookie.split(';')[0];

/** Goes to the provider as a browser does, as someone of whom it tells so many bytes. Gives the portal's cookie, and the way back. */
async function visit(bytes = 100) {
  const claims = { preferred_username: 'user2', name: '', sub: '1' };
  fs.writeFileSync(ACCOUNTS, JSON.stringify({ 1: { ...claims, name: text(bytes - JSON.stringify(claims).length) } }));
  const [{ headers }, cookies] = [await begin(), []];
  let url = new URL(headers.location);
  while (url.origin !== PUBLIC_URL) {
    const form = url.pathname.startsWith('/interaction/') && { method: 'POST', body: 'subject=1' };
    const answer = await fetch(url, { redirect: 'manual', headers: { cookie: cookies.join('; ') }, ...form });
    assert.equal(answer.status, 303, await answer.text());
    cookies.push(...answer.headers.getSetCookie().map(pair));
    url = new URL(answer.headers.get('location'), url);
  }
  const [attempt] = headers['set-cookie'];
  return { attempt, comeBack: (cookie = pair(attempt)) => send(`GET ${url.pathname}${url.search}`, '', { authorization: '', cookie }) };
}

export default {
  'Sign-in': {
    "The OIDC provider's answer; a visit there": {
      'its time': alone(real, async () => {
        const { comeBack } = await visit();
        refused(await whileFrozen(provider.pid, () => takes(10, comeBack)), 503, /provider cannot be used/);
        taken(await (await visit()).comeBack());
      }),
      'its size': alone(real, async () => {
        await edge(MiB, 503, /provider cannot be used/, async (n) => (await visit(n)).comeBack())();
        assert.match(portal.log(), /larger than 1 MiB/);
      }),
      '100 answers at once of a stand-in that sends 10 GB each': alone(endless, async () => {
        for (const answer of await Promise.all(list(100, begin))) refused(answer, 503, /provider cannot be used/);
        assert.match(portal.log(), /larger than 1 MiB/);
      }),
      'a visit: how long the browser is told to keep its cookie, and coming back without': alone(real, async () => {
        const { attempt, comeBack } = await visit();
        assert.match(attempt, /Max-Age=900(;|$)/);
        refused(await comeBack(''), 403, /took too long. Begin again/);
        taken(await comeBack());
      }),
    },
  },
};
