import assert from 'node:assert/strict';
import { all, api, get, must, page, pages, send, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { MiB, alone, cut, edge, fill, list, names, room, same, text } from './harness/trials.js';

const start = (work) => api('POST /files/operations', work);
const operate = async (work) => until(`/files/operations/${(await must('POST /files/operations', work)).id}`, (it) => it.state !== 'running');
const folders = (name) => edge(32, 422, /32/, (n) => api('PATCH /settings', { [name]: ['~', ...names(n - 1, '~/n')] }), { check: () => page('/files') });

/** `work` is given a tree of so many folders, each inside the last. */
const deep = (limit, work) => edge(limit, 'a problem', /200 folders deep|too deep/, async (n) => {
  const top = portal.bash(`top=$(mktemp -d XXXXXX); low=$top${'/dir'.repeat(n - 1)}; mkdir -p $low; touch $low/file; printf %s $top`);
  const { problems } = await operate(work(top));
  return { status: problems.length ? 'a problem' : 200, text: problems.map((it) => it.slice(-60)).join() };
}, { far: 900 });

export default {
  Files: {
    'Paths in one operation or zip; a path': {
      'an operation': edge(1000, 422, /1,?000/, (n) => (portal.bash('mkdir -p many; touch many/{1..1000}'), start({ action: 'chmod', mode: '600', paths: names(n, 'many/') }))),
      'a zip': edge(1000, 422, /1,?000/, (n) => (portal.bash('mkdir -p many; touch many/{1..1000}'), api(`GET /files/zip?path=many&names=${list(n, String).join('/')}`))),
      'a path': edge(4095, 422, /4,?095/, (n) => {
        const path = `${portal.home}/`.padEnd(n - 1, `${text(99)}/`) + 'x';
        if (n === 4095) portal.bash(`mkdir -p ${path}`);
        return api(`GET /files?path=${path}`);
      }, { check: ({ path }) => page(`/files?path=${path}`) }),
    },
    "An account's file operations that run; that are listed": {
      listed: async () => {
        await fill(40, () => start({ action: 'chmod', mode: '700', paths: ['data'] }));
        same((await get('/files/operations')).items.length, 32);
      },
      // Packing a file that is one vast hole takes long, and next to no room.
      running: alone({ prepare: 'truncate -s 100G hole' }, room(8, 409, /8 file operations/, (n) => start({ action: 'pack', paths: ['hole'], to: `${n}.tar.gz` }))),
    },
    'Depth of a tree that is copied, deleted, packed or unpacked': {
      copied: deep(200, (top) => ({ action: 'copy', paths: [top], to: '~', if_taken: 'keep_both' })),
      deleted: deep(200, (top) => ({ action: 'delete', paths: [top] })),
      packed: deep(199, (top) => ({ action: 'pack', paths: [top], to: `${top}.tar` })),
      unpacked: deep(198, (top) => (portal.bash(`tar cf ${top}.tar ${top}`), { action: 'unpack', paths: [`${top}.tar`] })),
    },
    'Entries in a zip': {
      'below it: a folder of 50,000 is listed, shown and packed': async () => {
        portal.bash('mkdir wide; cd wide; seq 50000 | xargs touch');
        same((await get('/files?path=wide&sort=modified')).total, 50_000);
        await pages('/files?path=wide', '/files?path=wide&sort=size');
        same((await operate({ action: 'pack', paths: ['wide'], to: 'wide.zip' })).problem_count, 0);
      },
    },
    'Problems kept for an operation': {
      problems: cut(20, async (n) => {
        portal.bash(`mkdir shut${n}; mkdir -m 0 shut${n}/{1..${n}}`);
        const { problems, problem_count } = await operate({ action: 'pack', paths: [`shut${n}`], to: `shut${n}.tar` });
        same(problem_count, n);
        return problems.length;
      }),
    },
    'A file in the editor': {
      'saved, opened and read': edge(10 * MiB, 409, /editor takes 10 M/, async (n) => {
        await must('PUT /files/content?path=long.txt', text(n));
        return send('GET /files/edit?path=long.txt');
      }, { check: async (_, n) => same(await get('/files/content?path=long.txt'), text(n)) }),
    },
    "A person's favourites on a cluster; folders in `file_places` or `file_roots`": {
      favourites: room(50, 409, /50/, (n) => (portal.bash(`mkdir -p n${n}`), api('POST /files/favourites', { path: `n${n}` })), async () => {
        same((await all('/files/favourites')).length, 50);
      }),
      file_places: folders('file_places'),
      file_roots: alone({}, folders('file_roots')),
    },
    'Places shown, and lines of the quota command': {
      '400 lines': alone({ prepare: 'mkdir q{1..400}' }, async () => {
        await must('PATCH /settings', { quota_command: 'for it in ~/q*; do echo "$it 1G 2G 1 2"; done' });
        same((await get('/files/places')).items.length, 40);
      }),
    },
    "The quota command, and each try at the login shell's umask": Object.fromEntries(['sleep 600', 'yes'].map((command) => [
      `a quota command that is \`${command}\``,
      alone({}, async () => {
        await must('PATCH /settings', { quota_command: command });
        assert.match((await get('/files/places')).quota_problem ?? '', /5 s|too much/);
      }),
    ])),
  },
};
