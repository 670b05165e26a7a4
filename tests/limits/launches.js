import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { api, bearer, get, must, page, refused, send, taken, until } from './harness/client.js';
import { portal } from './harness/portal.js';
import { labFile } from './harness/servers.js';
import { DAY, KiB, MiB, alone, fill, list, text } from './harness/trials.js';
import { eventually } from './harness/waiting.js';

const withWebApp = () => {
  fs.copyFileSync(labFile('web-app.cjs'), `${portal.home}/web-app.cjs`);
  return {};
};
const SERVE = `${process.execPath} ~/web-app.cjs $PORT`;
const launch = (command) => must('POST /apps/web-server/launches', { values: { command } });
const reaches = ({ id }, state) => until(`/launches/${id}`, (it) => it.state === state);
const at = ({ url }) => ({ host: new URL(url).host });

/** The socket, or the refusal. */
function webSocket(app, path) {
  const headers = { ...bearer(), ...at(app), connection: 'upgrade', upgrade: 'websocket', 'sec-websocket-version': 13, 'sec-websocket-key': btoa(text(16)) };
  return new Promise((resolve, reject) => http.get(portal.url + path, { headers }).on('error', reject)
    .on('upgrade', (_, socket) => resolve({ status: 101, text: '', socket: socket.on('error', () => {}).resume() }))
    .on('response', async (response) => resolve({ status: response.statusCode, text: String(Buffer.concat(await response.toArray())) })));
}

export default {
  Launches: {
    "From a job's start to its app's first answer": {
      'one answers in the last minute, and one never': alone(withWebApp, async () => {
        const [slow, late] = [await launch(`until [ -e go ]; do sleep 0.2; done; ${SERVE}`), await launch('sleep 3600')];
        for (const it of [slow, late]) await reaches(it, 'starting');
        await portal.restart(() => portal.sql('UPDATE jobs SET started_at = (unixepoch() - 860) * 1000'));
        portal.bash('touch go');
        await reaches(slow, 'ready');
        assert.match((await reaches(late, 'failed')).reason, /did not answer within 15 min/);
        const job = await until(`…/jobs/${late.job}`, (it) => it.state === 'canceled');
        const seconds = (Date.parse(job.ended_at) - Date.parse(job.started_at)) / 1000;
        assert(seconds >= 900 && seconds < 930, `it was canceled after ${seconds} s`);
        taken(await send('GET /', '', at(slow)));
      }),
    },
    "One account's connections to apps through one node": {
      'WebSockets to two apps': alone(withWebApp, async () => {
        const apps = [await reaches(await launch(SERVE), 'ready'), await reaches(await launch(SERVE), 'ready')];
        const connect = (n) => webSocket(apps[n % 2], '/');
        const open = [];
        await fill(256, (n) => connect(n).then((it) => (open.push(it.socket), it)));
        for (const answer of await Promise.all(list(1000, connect))) refused(answer, 503, /256 connections through node1/);
        await page('/files');
        open.pop().destroy();
        await eventually('an app to answer', async () => (await send('GET /', '', at(apps[0]))).status + (await send('GET /', '', at(apps[1]))).status < 1006);
        open.forEach((it) => it.destroy());
      }),
    },
    'A launch that is over': {
      'an hour short of a week, and a minute over': alone({}, async () => {
        const [young, old] = await fill(2, () => api('POST /apps/web-server/launches', { values: { command: 'false' } }));
        for (const [it, age] of [[young, 7 * DAY - 3600], [old, 7 * DAY + 60]]) {
          await reaches(it, 'failed');
          portal.sql(`UPDATE launches SET changed_at = changed_at - ${age * 1000} WHERE id = '${it.id}'`);
        }
        await eventually('the old launch to go', async () => (await api(`GET /launches/${old.id}`)).status === 404);
        assert.deepEqual((await get('/launches')).items.map((it) => it.id), [young.id]);
      }),
    },
    'A file in which a job says where it listens': {
      'its last line moves the port': alone(withWebApp, async () => {
        // Its first lines, a hole, and a line that ends at byte n. The app listens only where that line says.
        const ending = (n) => launch(`place=$NODEHOUSE_APP_DIR/place; ((PORT += 8000)); cp $place $place.new; truncate -s ${n - 12} $place.new
          printf '\\nport: %s' $PORT >>$place.new; mv $place.new $place; ${SERVE}`);
        const [fits, over, far] = [await ending(64 * KiB), await ending(64 * KiB + 1), await ending(100e9)];
        await reaches(fits, 'ready');
        const trouble = async ({ id }) => (await until(`/launches/${id}`, (it) => it.state === 'starting' && /port/.test(it.reason))).reason;
        assert.match(await trouble(over), /\b2\d{3}\b/);
        assert.match(await trouble(far), /\b1\d{4}\b/);
      }),
    },
    'One message to a desktop': {
      'a stand-in for the VNC server keeps what it gets': alone({}, async () => {
        const server = `net.createServer((it) => { it.write('RFB'); it.on('error', () => {}).on('data', (bytes) => fs.appendFileSync('got', bytes)); })`;
        const files = { definition: 'title = "Screen"\n[listen]\non = "socket"\nprotocol = "vnc"', script: `${process.execPath} -e "${server}.listen('$NODEHOUSE_APP_SOCKET')"` };
        await must('PUT /publications/screen', { files });
        const desktop = await reaches(await must('POST /apps/screen/launches'), 'ready');
        const got = () => fs.statSync(`${portal.home}/got`, { throwIfNoEntry: false })?.size;
        /** Binary, with a length of 64 bits and a mask of zeros. */
        const sent = async (n) => {
          const [{ socket }, frame] = [await webSocket(desktop, '/socket'), Buffer.alloc(14 + n)];
          frame.writeUInt16BE(0x82ff);
          frame.writeUInt32BE(n, 6);
          socket.write(frame);
          return socket;
        };
        const first = await sent(MiB);
        await eventually('the whole message', () => got() === MiB);
        for (const socket of [await sent(MiB + 1), ...(await Promise.all(list(40, () => sent(15 * MiB))))]) await eventually('the socket to close', () => socket.closed);
        assert.deepEqual([got(), first.closed], [MiB, false]);
        await once(first.end(), 'close');
      }),
    },
  },
};
