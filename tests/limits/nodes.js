import assert from 'node:assert/strict';
import { all, api, ended, get, must, page, pages, refused, send, taken } from './harness/client.js';
import { portal } from './harness/portal.js';
import { DAY, KiB, MiB, alone, count, edge, fill, list, names, room, same, text } from './harness/trials.js';

const template = (fields, name = 'a') => api(`PUT /node-templates/${name}`, { account: 'user1', ...fields });
const timetable = (bytes) => 'Mon 18:00-22:00'.padEnd(bytes - 1) + ';';
const clusrun = (command, fields) => api('POST …/node-runs', { select: { all: true }, command, ...fields });
const over = ({ id }) => ended(`/node-runs/${id}`);
const nodeList = (n, prefix = 'n') => `name\n${names(n, prefix).join('\n')}`;

const pool = (name, max) => `[[pool]]\nname = "${name}"\nprovider = "local"\nmax = ${max}\n`;
const checked = (config) => (portal.bash('cat >tried.toml', config), portal.command(['config', 'check', '--config=tried.toml', '--data=other']));
const POOL = { config: pool('burst', 1) };

export default {
  Nodes: {
    'The name of a node, a group or a cluster': {
      'a node': edge(64, 'refused', /64/, async (n) => {
        const [row] = (await must('POST …/node-imports', `name\n${text(n)}`)).rows;
        return { status: row.verdict === 'refused' ? 'refused' : 200, text: JSON.stringify(row) };
      }),
      'a group': edge(64, 422, /64/, (n) => api('PATCH …/nodes/node1', { groups: [text(n)] })),
      'a cluster': edge(64, 'refused', /64/, (n) => checked(`[[cluster]]\nname = "${text(n)}"\nkind = "builtin"`)),
    },
    'Groups of a node; groups that are made for a cluster; an hourly rate': {
      'of a node': edge(64, 422, /64/, (n) => api('PATCH …/nodes/node1', { groups: names(n) }), { check: () => pages('/nodes', '…/nodes/node1') }),
      'of a cluster': alone({}, room(1000, 409, /1,?000/, (n) => api(`PUT …/node-groups/n${n}`), () => pages('/nodes/groups', '/nodes', '/jobs/new'))),
      'a rate': edge(1e9, 422, /1,000,000,000/, (n) => api('PUT …/node-groups/a', { hourly_rate: n })),
    },
    'A host list': {
      'names that choose nodes': edge(20_000, 422, /20,?000/, (n) => api(`GET …/nodes?nodes=n[1-${n}]`), { far: 1e9, check: () => page('/nodes?q=n[1-20000]') }),
      patterns: edge(100, 422, /100/, (n) => api(`GET …/nodes?nodes=${names(n, '*')}`)),
    },
    "Node templates; each script; its time, and a health check's": {
      templates: alone({}, room(200, 409, /200/, (n) => template({}, `n${n}`), () => pages('/nodes/templates', '/nodes'))),
      'a script': edge(64 * KiB, 422, /64 Ki?B/, (n) => template({ provisioning_script: text(n) }), { check: (it, n) => same(it.provisioning_script.length, n) }),
      'its time': edge(DAY, 422, /day|1 ?d|24/, (n) => template({ provisioning_time_limit_seconds: n })),
      "a health check's": edge(600, 422, /10 ?m/, (n) => template({ health_check_time_limit_seconds: n })),
    },
    'Nodes in an import, and expected in a cluster; depth of XML': {
      'an import, and one more node after it': alone({}, edge(20_000, 422, /20,?000/, (n) => api('POST …/node-imports?apply=true', nodeList(n)), {
        check: async () => {
          same((await all('…/expected-nodes')).length, 20_000);
          refused(await api('POST …/node-imports?apply=true', nodeList(1, 'more')), 409, /20,?000/);
          taken(await send('POST /nodes/import', nodeList(20_000)));
          await pages('/nodes', '/nodes/import');
        },
      })),
    },
    '`clusrun`: the command; its time; commands at once; nodes at once': {
      'the command': edge(64 * KiB, 422, /64 Ki?B/, (n) => clusrun('true '.padEnd(n, '#')), { check: async (it) => same((await over(it)).succeeded, 1) }),
      'its time': edge(DAY, 422, /day|1 ?d|24/, (n) => clusrun('true', { time_limit_seconds: n }), { check: over }),
      'commands at once': alone({}, room(8, 409, /8/, () => clusrun('sleep 600'), () => page('/clusrun'))),
    },
    '`clusrun`: output of a node; of a command': {
      'of a node': async () => {
        for (const bytes of [MiB, MiB + 4 * KiB, 100 * MiB]) {
          const { id } = await over(taken(await clusrun(`head -c ${bytes} /dev/zero | tr '\\0' '~'`)));
          same(count((await get(`/node-runs/${id}/results`)).items[0].output, '~'), Math.min(bytes, MiB + 2 * KiB));
          await page(`/clusrun/${id}`);
        }
      },
    },
    '`clusrun`: commands that are kept': {
      commands: async () => {
        for (const command of list(60, () => 'true')) await over(taken(await clusrun(command)));
        same((await get('/node-runs')).items.length, 50);
      },
    },
    "A workstation's timetable; its drain time and idle time": {
      'a timetable': edge(2000, 422, /2,?000/, (n) => template({ workstation: { hours: timetable(n) } })),
      'drain time': edge(DAY, 422, /a day/, (n) => template({ workstation: { drain_seconds: n } })),
      'idle time': edge(DAY, 422, /a day/, (n) => template({ workstation: { idle_seconds: n } })),
    },
    "A join token's life": {
      'a year': edge(366 * 24, 422, /year/, (n) => api('POST …/join-tokens', { expires_in_hours: n })),
      'no time': async () => refused(await api('POST …/join-tokens', { expires_in_hours: 0 }), 422, /hour/),
    },
  },
  Pools: {
    "Pools; a pool's `max`; its name": {
      pools: edge(100, 'refused', /100 pools/, (n) => checked(names(n).map((name) => pool(name, 1)).join(''))),
      max: edge(1000, 'refused', /1,?000/, (n) => checked(pool('a', n))),
      'a name': edge(40, 'refused', /40/, (n) => checked(pool(text(n), 1))),
      'a head with the most of each': alone({ config: list(100, (n) => pool(`n${n}`.padEnd(40, 'x'), 1000)).join('') }, async () => {
        same((await get('/pools')).items.length, 100);
        await pages('/pools', '/', `/pools/${'n1'.padEnd(40, 'x')}`);
      }),
    },
    'A schedule; each time among the settings': {
      'a schedule': alone(POOL, edge(2000, 422, /2,?000/, (n) => api('PUT /pools/burst/settings', { schedule: 'Mon 18:00-22:00 min 0'.padStart(n) }))),
      'a time': alone(POOL, edge(7 * DAY, 422, /week|7 ?d/, (n) => api('PUT /pools/burst/settings', { idle_seconds: n }))),
    },
  },
  'Charts and reports': {
    'Points of a chart': {
      'from an hour to two years': () => fill(5, async (n) => {
        const answer = await api(`GET /charts?last=${['1h', '5h', '7d', '90d', '730d'][n - 1]}`);
        assert(taken(answer).times.length <= 1500, `it has ${answer.json.times.length} points`);
        return answer;
      }),
    },
  },
};
