import { spawnSync } from 'node:child_process';
import http from 'node:http';
import { api, bearer, get, page, refused, taken } from './harness/client.js';
import { hang } from './harness/hung-mount.js';
import { portal } from './harness/portal.js';
import { MiB, alone, list, same } from './harness/trials.js';
import { eventually, takes } from './harness/waiting.js';

const look = (path) => api(`GET /files?path=${path}`);
const TUS = { 'tus-resumable': '1.0.0', 'content-type': 'application/offset+octet-stream' };

/** Sends one byte, and gives a function that sends the rest. */
async function upload(name, length) {
  const begun = await api('POST /files/uploads?path=up', '', { 'tus-resumable': '1.0.0', 'upload-length': length, 'upload-metadata': `filename ${btoa(name)}` });
  taken(begun);
  const headers = { ...bearer(), ...TUS, 'upload-offset': 0, 'content-length': length };
  const request = http.request(new URL(begun.headers.location, portal.url), { method: 'PATCH', headers, agent: false });
  const answer = new Promise((resolve, reject) => request.on('error', reject).on('response', async (response) => {
    resolve({ status: response.statusCode, text: String(Buffer.concat(await response.toArray())) });
  }));
  request.write('x');
  return () => (request.end(Buffer.alloc(length - 1)), answer);
}

export default {
  Files: {
    "An account's file requests under way, stuck ones included": {
      'on a mount that hangs': alone({}, async () => {
        const end = hang(`${portal.home}/hung`);
        for (const answer of await Promise.all(list(127, (n) => look(`hung/${n}`)))) refused(answer, 503, /does not answer/);
        taken(await look('data'));
        refused(await look('hung/128'), 503, /does not answer/);
        refused(await look('data'), 409, /128 file requests/);
        for (const answer of await Promise.all(list(1000, (n) => look(`hung/more${n}`)))) refused(answer, 409, /128 file requests/);
        await page('/files');
        end();
        await eventually('the folder to be listed', async () => (await look('data')).status === 200);
      }),
    },
    "A file system's silence; a node's, while it takes an upload": {
      'a mount that hangs': alone({}, async () => {
        hang(`${portal.home}/hung`);
        const routes = [['GET /files?path=hung'], ['GET /files/content?path=hung/a'], ['PUT /files/content?path=hung/a', 'a'], ['GET /files/zip?path=hung/a'], ['POST /files', { path: 'hung/b', kind: 'folder' }]];
        for (const answer of await Promise.all(routes.map((it) => takes(10, () => api(...it))))) refused(answer, 503, /does not answer on node1/);
        refused(await takes(0, () => look('hung'), 9), 503, /does not answer/);
        await get('/files?path=data');
      }),
      'the worker is stopped amid an upload of 2 bytes and one of 600 MiB': alone({ prepare: 'mkdir up' }, async () => {
        const rests = [await upload('small', 2), await upload('large', 600 * MiB)];
        await eventually('both uploads to begin', () => portal.bash('find up -type f -size 1c | wc -l') === '2\n');
        const writer = Number(String(spawnSync('sh', ['-c', 'find /proc/[0-9]*/fd -lname "$0/up/*"', portal.home]).stdout).split('/')[2]);
        process.kill(writer, 'SIGSTOP');
        for (const answer of await Promise.all(rests.map((rest) => takes(120, rest, 30)))) refused(answer, 503, /node stopped writing/);
        process.kill(writer, 'SIGCONT');
        same((await look('up')).status, 200);
      }),
    },
  },
};
