import { api, page, pages, until } from './harness/client.js';
import { DAY, KiB, alone, edge, names, room, same, text } from './harness/trials.js';

const check = (fields) => api('POST /diagnostics/scripts', { name: 'own', account: 'user1', script: 'true', remedy: 'Mend it.', ...fields });

export default {
  'Logs, diagnostics and alerts': {
    'A line of the log; a search': {
      'a search': edge(200, 422, /200/, (n) => api(`GET /logs?q=${text(n)}`), { check: () => page(`/logs?q=${text(200)}`) }),
    },
    'Runs of one check that go on or wait; nodes that one asks at once': {
      runs: alone({}, async () => {
        await check({ script: 'sleep 30' });
        await room(4, 409, /own/, () => api('POST /diagnostics/runs', { checks: ['own'] }))();
      }),
    },
    "A finding; a site's script; its remedy": {
      'a finding': async () => {
        await check({ script: 'printf %10000s | tr " " x; false' });
        await api('POST /diagnostics/runs', { checks: ['own'] });
        same((await until('/diagnostics/findings?check=own', (it) => it.items.length)).items[0].detail.replace('…', '').length, 1000);
      },
      'a script': edge(32 * KiB, 422, /32 Ki?B/, (n) => check({ script: text(n) })),
      'a remedy': edge(500, 422, /500/, (n) => check({ remedy: text(n) })),
    },
    "The site's checks; silences; notices": {
      checks: alone({}, room(100, 409, /100/, (n) => check({ name: `n${n}` }), () => page('/diagnostics'))),
      silences: alone({}, room(100, 409, /100/, () => api('POST /silences', { seconds: 600, nodes: 'n[1-20000]' }), () => page('/alerts'))),
      notices: alone({}, room(100, 409, /100/, () => api('POST /notices', { text: text(1000) }), () => pages('/', '/notices'))),
    },
    'A silence; a notice': {
      'a silence': edge(366 * DAY, 422, /a year/, (n) => api('POST /silences', { seconds: n })),
      'a notice': edge(1000, 422, /1,000/, (n) => api('POST /notices', { text: 'é'.repeat(n) }), { check: (it, n) => same(it.text.length, n) }),
    },
    'Mail addresses for alerts; shared folders': {
      folders: edge(20, 422, /20 folders/, (n) => api('PATCH /settings', { shared_folders: names(n, '~/n') })),
    },
  },
};
