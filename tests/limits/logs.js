import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { all, get, pages } from './harness/client.js';
import { portal } from './harness/portal.js';
import { agentsLog, nodeWhen, startAgent } from './harness/real-agent.js';
import { labFile } from './harness/servers.js';
import { copyNode, figure } from './harness/store.js';
import { KiB, MiB, NO_NODES, alone, count, cut, list, names, same, text, within } from './harness/trials.js';
import { eventually, since } from './harness/waiting.js';

const UNBRIDLED = 'log_lines_per_minute = 1000000';
const numbered = (lines, length = 0) => list(lines, (n) => `${`line ${n} `.padEnd(length, 'x')}\n`).join('');
const write = (file, lines) => fs.appendFileSync(`${portal.home}/${file}`, lines);
const logged = (which) => figure(`SELECT COUNT(*) FROM log WHERE ${which}`, 'bulk');
const warnings = async (words) => (await all(`/logs?severity=warning&q=${encodeURIComponent(words)}`)).map((it) => it.message);
const dropped = async (words) => (await warnings(words)).reduce((sum, it) => sum + Number(it.match(/dropped ([\d,]+)/i)[1].replaceAll(',', '')), 0);

async function following(files, settings, name = 'n1') {
  portal.bash(`touch ${files.join(' ')}`);
  await startAgent(name, `log_files = ${JSON.stringify(files)}\n${settings}`);
  await nodeWhen(name);
}

/** Of so many lines from a source that may write 10 a minute, a burst is kept, and warnings count the rest. */
async function throttled(lines, source, which) {
  assert.match(await eventually('a warning', async () => (await warnings(`"${source} floods"`))[0]), /throttled to 10 lines a minute/);
  await eventually(`a count of what ${source} dropped`, async () => logged(which) + (await dropped(`"${source}: dropped"`)) === lines, 40);
  within(logged(which), 50, 52, 'lines kept');
}

export default {
  'Logs, diagnostics and alerts': {
    'A line of the log; a search': {
      'a line': alone(NO_NODES, async () => {
        await following(['lines'], '');
        await cut(2000, async (n) => {
          write('lines', `${`${n}.`.padEnd(n, 'é')}\n`);
          return (await eventually('the line', async () => (await get(`/logs?q=${n}.${encodeURI('é')}`)).items[0])).message.replace('…', '').length;
        })();
      }),
    },
    'Lines from a file, a journal or the agent itself': {
      'three files, of which one floods': alone(NO_NODES, async () => {
        await following(['full', 'over', 'flood'], 'log_lines_per_minute = 10');
        for (const [file, lines] of [['flood', 200_000], ['full', 50], ['over', 51]]) write(file, numbered(lines));
        await throttled(51, 'over', "origin LIKE '%over'");
        await throttled(200_000, 'flood', "origin LIKE '%flood'");
        same(logged("origin LIKE '%full'"), 50);
        same((await warnings('full floods')).length, 0);
      }),
      'a steady flood': alone(NO_NODES, async () => {
        await following(['flood'], 'log_lines_per_minute = 120');
        write('flood', numbered(600));
        for (const began = Date.now(); since(began) < 20; await sleep(100)) write('flood', numbered(10));
        await eventually('a count of the dropped', () => dropped('"flood: dropped"'));
        await sleep(2000);
        within(logged("source = 'file'") - 600, 36, 44, 'lines kept in 20 s');
      }),
      'a journal': alone(NO_NODES, async () => {
        const journald = spawn(labFile('private-journal'), [`${portal.home}/machine-id`], { stdio: ['ignore', 'pipe', 'ignore'] });
        portal.atStop(() => journald.kill('SIGKILL'));
        await once(journald.stdout, 'data');
        const beside = ['--mount', `--target=${journald.pid}`];
        await startAgent('n1', "log_journals = ['SYSLOG_IDENTIFIER=flood']\nlog_lines_per_minute = 10", { wrapper: ['nsenter', ...beside], before: 'chmod -R a+rX /run/log' });
        await nodeWhen('n1');
        execFileSync('nsenter', [...beside, 'systemd-cat', '-t', 'flood'], { input: numbered(500) });
        await throttled(500, 'journal SYSLOG_IDENTIFIER=flood', "source = 'file'");
      }),
      'the agent, which warns of 200 missing files': alone(NO_NODES, async () => {
        await startAgent('n1', `log_files = ${JSON.stringify(names(200, 'missing'))}\nlog_lines_per_minute = 10`);
        await nodeWhen('n1');
        await eventually('all that it says', () => /connected to/.test(agentsLog('n1')) && count(agentsLog('n1'), 'cannot follow') === 200);
        const said = agentsLog('n1').match(/INFO|WARN/g).length;
        await throttled(said, 'The agent', "source = 'agent' AND message NOT LIKE 'The agent%'");
      }),
    },
    'Lines from one node': {
      'a burst, and 3,000 more': alone(NO_NODES, async () => {
        await following(['flood'], UNBRIDLED);
        await following(['quiet'], '', 'n2');
        const began = Date.now();
        write('flood', numbered(29_990));
        await eventually('the burst', () => logged("origin LIKE '%flood'") === 29_990);
        same((await warnings('floods')).length, 0);
        // What it has earned meanwhile comes on top.
        const more = 3000 + Math.round(since(began) * 100);
        write('flood', numbered(more));
        assert.match(await eventually('a warning', async () => (await warnings('floods'))[0]), /n1 .* 6,000 lines a minute/);
        write('quiet', 'heard\n');
        await eventually("the other node's line", () => logged("message = 'heard'"), 10);
        await eventually('the rest', () => logged("origin LIKE '%flood'") === 29_990 + more);
        within(since(began), (more - 10) / 100, more / 100 + 25, 'seconds for all');
        await pages('/logs', '/logs?q=line');
      }),
    },
    "Lines that wait on a node; in the head's memory": {
      '320 MiB on a node, while the head is away': alone(NO_NODES, async () => {
        await following(['flood'], UNBRIDLED);
        const [lines, spool] = [160 * KiB, `${portal.home}/n1/log/spool`];
        await portal.restart(async () => {
          write('flood', numbered(lines, 2047));
          await eventually('the file to be read', () => portal.bash('find n1/log -type f ! -name spool -exec cat {} +').includes(`,${320 * MiB}]`), 150);
          within(fs.statSync(spool).size, 32 * MiB, 32 * MiB + 128 * KiB, 'bytes in the spool');
        });
        const lost = await eventually('a count of the dropped', () => dropped('"for lack of room"'), 200);
        const kept = logged("source = 'file'");
        // The agent's own lines about the head's absence were dropped too.
        within(kept + lost, lines, lines + 10, 'lines kept or counted');
        same(logged(`message LIKE 'line ${kept} %'`), 1);
        write('flood', `after ${text(10)}\n`);
        await eventually('a later line', () => logged("message LIKE 'after %'"));
      }),
      'in the head, when 20,000 nodes fall silent while the log is locked': alone({ config: "agents.unreachable_after = '20s'" }, async () => {
        await portal.restart(() => copyNode(20_000));
        const lock = spawn('sqlite3', ['-cmd', '.timeout 30000', `${portal.home}/data/bulk.sqlite`], { stdio: ['pipe', 'ignore', 'ignore'] });
        portal.atStop(() => lock.kill());
        lock.stdin.write('BEGIN IMMEDIATE;\n');
        await eventually('the nodes to fall silent', () => portal.log().includes('most nodes of main are silent'), 150);
        lock.stdin.end();
        const lost = await eventually('a count of the dropped', () => dropped('"faster than they could be stored"'));
        const kept = logged("message LIKE 'node % is unreachable'");
        within(kept, 9900, 19_999, 'lines kept');
        assert(kept + lost >= 20_000, `it kept ${kept} lines and counted ${lost}`);
      }),
    },
  },
};
