import assert from 'node:assert/strict';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, api, get, must, page, pages, submit, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { nodeWhen, startAgent } from './harness/real-agent.js';
import { listen, silentServer } from './harness/servers.js';
import { frame, simulate } from './harness/simulated-agent.js';
import { copyNode } from './harness/store.js';
import { MiB, NO_NODES, alone, count, edge, fill, list, names, same, within } from './harness/trials.js';
import { eventually, since } from './harness/waiting.js';

const BRISK = "agents.unreachable_after = '6s'\n";
const withMail = async () => ({
  config: `web.public_url = 'http://localhost'\n[mail]\nhost = '127.0.0.1'\nport = ${await listen(silentServer())}\nfrom = 'hpc@example.invalid'`,
});
const ownCheck = (name, script) => must('POST /diagnostics/scripts', { name, script, account: 'user1', remedy: 'Mend it.' });

/** Runs a check. Gives what it found, by node, and how long that took. */
async function check(name) {
  const began = Date.now();
  await must('POST /diagnostics/runs', { checks: [name] });
  await eventually(`the check ${name}`, async () => !(await get('/diagnostics')).items.find((it) => it.name === name).running, 160);
  const findings = await all(`/diagnostics/findings?check=${name}`);
  return { seconds: since(began), of: (node = '') => findings.find((it) => it.node === node), findings };
}

async function concludes(checking, node, verdict, detail, seconds) {
  const ran = await checking;
  assert.match(`${ran.of(node).verdict}: ${ran.of(node).detail}`, new RegExp(`^${verdict}: .*${detail}`));
  within(ran.seconds, seconds, seconds + 15, `seconds until ${ran.of(node).detail}`);
}

/** The webhooks' server of the present trial. */
const hooks = {};

/** A portal with so many webhooks, whose server hands each request to `answer`. */
const withHooks = (number, answer) => async () => {
  Object.assign(hooks, { requests: 0, open: 0, mostOpen: 0 });
  const server = http.createServer((request, response) => {
    hooks.requests += 1;
    hooks.mostOpen = Math.max(hooks.mostOpen, ++hooks.open);
    answer(response.on('close', () => (hooks.open -= 1)), request.resume().url);
  });
  hooks.host = `127.0.0.1:${await listen(server)}`;
  return { config: `${BRISK}alerts.webhooks = ${JSON.stringify(list(number, (n) => `http://${hooks.host}/${n}`))}` };
};
const after = (seconds) => (response) => setTimeout(() => response.end(), seconds * 1000);

async function incidentOf(check) {
  const { id } = await eventually('an incident', async () => (await all('/incidents')).find((it) => it.check === check));
  return id;
}
const raise = async () => (await ownCheck('own', 'false'), await check('own'), incidentOf('own'));

export default {
  Policy: {
    "Hosts for jobs' webhooks; mails and webhooks sent at once": {
      'webhooks of 160 jobs': alone(withHooks(0, after(1)), async () => {
        await must('PATCH /settings', { webhook_hosts: [hooks.host] });
        await fill(160, () => submit({ script: 'true', notify: { on_end: true, webhook: `http://${hooks.host}/` } }));
        await eventually('every webhook', () => hooks.requests === 160);
        same(hooks.mostOpen, 16);
      }),
    },
  },
  'Logs, diagnostics and alerts': {
    'Runs of one check that go on or wait; nodes that one asks at once': {
      '200 simulated agents': alone(NO_NODES, async () => {
        let [asked, most] = [0, 0];
        const answer = async (_, stream) => {
          most = Math.max(most, ++asked);
          await sleep(1000);
          asked -= 1;
          stream.end(frame({ Ok: new Date() }));
        };
        await simulate(names(200), { prepare: (agent) => agent.on('stream', answer) });
        same((await check('clock')).findings.filter((it) => it.verdict === 'passed').length, 200);
        same(most, 64);
        await page('/diagnostics?check=clock');
      }),
    },
    "An agent's answer to a check; a script; the test job": {
      'a look-up that hangs on a pipe, and a simulated agent that says nothing': alone(NO_NODES, async () => {
        portal.bash("mkfifo hosts; printf 'hosts: files\\npasswd: files\\ngroup: files\\n' >nsswitch.conf");
        await startAgent('stuck', '', { before: 'mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf' });
        await nodeWhen('stuck', (it) => it.disks.length);
        await concludes(check('names'), 'stuck', 'failed', 'cannot resolve', 10);
        await simulate(['silent']);
        await concludes(check('clock'), 'silent', 'warning', 'No answer', 20);
      }),
      'scripts of 55 s and of an hour, and a test job that hangs': alone({}, async () => {
        portal.bash(`mkdir bin; printf '#!/bin/sh\\nsleep 3600' >bin/hostname; chmod +x bin/hostname; echo 'PATH=~/bin:$PATH' >.bash_profile`);
        await Promise.all([ownCheck('slow', 'sleep 55'), ownCheck('stuck', 'sleep 3600')]);
        await Promise.all([
          concludes(check('slow'), 'node1', 'passed', '', 55),
          concludes(check('stuck'), 'node1', 'failed', 'time', 60),
          concludes(check('test_job'), '', 'failed', 'had not ended', 120),
        ]);
        await until('…/jobs/1', (it) => it.state === 'canceled');
      }),
    },
    'Mail addresses for alerts; shared folders': {
      addresses: alone(withMail, edge(20, 422, /20 mail/, (n) => api('PATCH /settings', { alert_mail: list(n, (i) => `user${i}@example.invalid`) }), { check: () => page('/alerts') })),
    },
    'Nodes that the head drains by itself': {
      '200 simulated agents that all say that they are unfit': alone(NO_NODES, async () => {
        const agents = await simulate(names(200));
        for (const [percent, most] of [[0, 0], [10, 20], [25, 50]]) {
          await must('PATCH /settings', { auto_drain_percent: percent });
          for (const agent of agents) agent.tell({ unfit: { why: `Broken at ${percent}.` } });
          const spared = ({ members }) => members.filter((it) => it.detail.startsWith(`Broken at ${percent}. It was not drained`)).length;
          await until(`/incidents/${await incidentOf('fitness')}`, (it) => spared(it) === 200 - most);
          same((await all('…/nodes')).filter((it) => it.state !== 'online').length, most);
        }
        assert.match(await page(`/alerts/${await incidentOf('fitness')}`), /the cap of 50 nodes is reached/);
      }),
      'at least one of three that fail their health check': alone({ flags: ['--nodes=3'] }, async () => {
        await must('PUT /node-templates/sick', { account: 'user1', health_check: '! test -e ~/sick' });
        for (const node of names(3, 'node')) await must(`POST …/nodes/${node}/provision`, { template: 'sick' });
        await until('…/nodes', ({ items }) => items.every((it) => it.state === 'online' && it.template === 'sick' && !it.operation));
        portal.bash('touch sick');
        same((await check('health')).findings.filter((it) => /the cap of 1 node is reached/.test(it.detail)).length, 2);
        same((await all('…/nodes')).filter((it) => it.state === 'online').length, 2);
      }),
    },
    "Nodes that an incident's page lists; jobs requeued at once": {
      ...Object.fromEntries([1000, 1001, 10_000].map((nodes) => [`${nodes.toLocaleString('en')} nodes, written into the store`, alone({ config: "agents.unreachable_after = '15s'" }, async () => {
        await portal.restart(() => copyNode(nodes));
        const id = await incidentOf('');
        const incident = await until(`/incidents/${id}`, (it) => it.nodes === `n[00001-${String(nodes).padStart(5, 0)}]`);
        same(incident.members.length, 1000);
        const [shown] = await pages(`/alerts/${id}`, '/alerts', '/');
        assert.deepEqual([count(shown, '<tr id="node-'), shown.includes(incident.nodes)], [1000, true]);
      })])),
      jobs: alone({}, async () => {
        const id = await raise();
        await must('POST …/nodes/node1/offline');
        const ids = (await fill(1000, () => submit({ script: 'true' }))).map((it) => it.id);
        await fill(1000, (n) => api(`POST …/jobs/${ids[n - 1]}/cancel`));
        await edge(1000, 422, /1,000 jobs/, (n) => api(`POST /incidents/${id}/requeue`, { jobs: list(n, (i) => ids[i % 1000]) }), { check: (it) => same(it.done, 1000) })();
        same((await all('…/jobs?state=queued')).length, 1000);
      }),
    },
    "A webhook's answer; webhooks under way; tries of one message": {
      'an answer after 8 s, none, and one without end': alone(withHooks(3, (response, path) => {
        const pour = () => response.write(Buffer.alloc(MiB), (error) => error || pour());
        ({ '/1': after(8), '/3': pour })[path]?.(response);
      }), async () => {
        const began = Date.now();
        const { items } = await must('POST /alert-tests');
        assert.deepEqual(items.map((it) => it.failure), ['', 'it did not answer within 10 s', '']);
        within(since(began), 10, 20, 'seconds');
      }),
      '160 webhooks, for a test and for an incident': alone(withHooks(160, after(2)), async () => {
        same((await must('POST /alert-tests')).items.filter((it) => it.sent_at).length, 160);
        await until(`/incidents/${await raise()}`, (it) => it.deliveries.filter((delivery) => delivery.sent_at).length === 160);
        assert.deepEqual([hooks.requests, hooks.mostOpen], [320, 16]);
      }),
      'tries, whose pauses the store notes and skips': alone(withHooks(1, (response) => response.writeHead(500).end()), async () => {
        portal.sql(`CREATE TABLE pauses (seconds); CREATE TRIGGER hurry AFTER UPDATE OF tries ON alert_messages WHEN new.due_at BEGIN
          INSERT INTO pauses VALUES (new.due_at / 1000 - strftime('%s')); UPDATE alert_messages SET due_at = 0 WHERE key = new.key; END`);
        const id = await raise();
        await until(`/incidents/${id}`, (it) => it.deliveries[0]?.due_at === null);
        await sleep(6000);
        same(hooks.requests, 100);
        within(portal.sql('SELECT SUM(seconds) / 3600.0 AS hours FROM pauses')[0].hours, 22, 26, 'hours of pauses');
        assert.match(await page(`/alerts/${id}`), /it answered 500[^]*Given up/);
      }),
    },
  },
};
