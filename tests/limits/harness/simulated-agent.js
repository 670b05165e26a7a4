// Agents that are only their end of the link, as docs/link.md has it. They run nothing, and live outside the cgroup.

import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import http2 from 'node:http2';
import tls from 'node:tls';
import { must } from './client.js';
import { agentsPort, portal } from './portal.js';
import { fill } from './trials.js';

const FACTS = { cores: 4, memory_mb: 4096, os: 'Simulated', agent_version: '0', boot_id: 'first' };

/** `size` pads it with spaces. */
export function frame(message, size = 0) {
  const body = Buffer.from(JSON.stringify(message).padEnd(size));
  const length = Buffer.alloc(4);
  length.writeUInt32BE(body.length);
  return Buffer.concat([length, body]);
}

export function onFrames(stream, hear) {
  let unread = Buffer.alloc(0);
  stream.on('error', () => {}).on('data', (bytes) => {
    unread = Buffer.concat([unread, bytes]);
    for (let end; unread.length >= 4 && unread.length >= (end = 4 + unread.readUInt32BE()); unread = unread.subarray(end)) {
      hear(JSON.parse(unread.subarray(4, end)));
    }
  });
}

/** Without `identity` it takes whoever listens on the portal's port for the head. */
export async function dial(lane, identity = { rejectUnauthorized: false }) {
  const socket = tls.connect({ host: '127.0.0.1', port: agentsPort(), servername: 'head.nodehouse.invalid', ALPNProtocols: [`nodehouse-${lane}`], ...identity });
  portal.atStop(() => socket.destroy());
  await once(socket.setNoDelay(true), 'secureConnect');
  return socket.on('error', () => {});
}

export const invite = async (fields) => (await must('POST …/join-tokens', { approved: true, ...fields })).token;

/** Gives the head's answer, and the `identity` if the agent has `joined`. */
export async function join(name, token, facts) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const public_key = publicKey.export({ type: 'spki', format: 'der' }).toString('base64');
  const socket = await dial('join');
  socket.write(frame({ secret: token.split('.').pop(), name, public_key, facts: { ...FACTS, ...facts } }));
  const answer = await new Promise((resolve, reject) => onFrames(socket.on('close', () => reject(new Error(`${name} got no answer`))), resolve));
  socket.destroy();
  return { ...answer, identity: { ca: answer.joined?.authority, cert: answer.joined?.certificate, key: privateKey.export({ type: 'pkcs8', format: 'pem' }) } };
}

/**
 * Emits each command by its name, such as `open` or `logged`, with its fields. Emits `stream` with the purpose and the stream for
 * each further stream, whose later frames it emits as `frame`, and `parted` when the link ends.
 */
class Agent extends EventEmitter {
  heartbeat = () => ({ reading: {}, usage: [] });
  tell = (message) => this.control.write(frame(message));

  constructor(name, identity, facts) {
    super();
    Object.assign(this, { name, identity, facts: { ...FACTS, ...facts } });
    this.on('dial_bulk', () => this.serve('bulk').catch(() => {}));
    this.on('close', ({ allocation }) => this.tell({ closed: { allocation, ending: 'asked', usage: { cpu_ms: 0, peak_memory_mb: 0 } } }));
  }

  /** Also to come back, holding these allocations. Gives the head's welcome. */
  async connect(holds = []) {
    this.socket?.destroy();
    const socket = (this.socket = await this.serve('control', holds));
    const welcome = await new Promise((resolve, reject) => {
      this.once('welcome', resolve);
      socket.on('close', () => reject(new Error(`${this.name} got no welcome`)));
    });
    const beat = () => this.tell({ heartbeat: this.heartbeat() });
    const beats = setInterval(beat, welcome.heartbeat_ms).unref();
    socket.on('close', () => (clearInterval(beats), this.emit('parted')));
    beat();
    return welcome;
  }

  async serve(lane, holds) {
    const server = http2.createServer({ maxSessionMemory: 1000, settings: { maxConcurrentStreams: 2000, initialWindowSize: 1 << 20 } });
    server.on('stream', (stream) => {
      let purpose;
      stream.respond();
      onFrames(stream, (message) => {
        if (purpose === 'control') return this.emit(...(typeof message === 'string' ? [message] : Object.entries(message)[0]));
        if (purpose) return stream.emit('frame', message);
        if ((purpose = message) !== 'control') return this.emit('stream', purpose, stream);
        this.control = stream;
        this.tell({ hello: { version: 1, boot_id: this.facts.boot_id, instance: this.name, facts: this.facts, holds } });
      });
    });
    const socket = await dial(lane, this.identity);
    server.emit('connection', socket);
    return socket;
  }
}

/** Agents of these names, online and in that order. `prepare` gets each before it connects, to listen or to give it another `heartbeat`. */
export async function simulate(names, { facts, invitation, prepare } = {}) {
  const [token, agents] = [await invite(invitation), []];
  await fill(names.length, async (n) => {
    const { identity, refused } = await join(names[n - 1], token, facts);
    assert(!refused, refused?.why);
    const agent = (agents[n - 1] = new Agent(names[n - 1], identity, facts));
    prepare?.(agent);
    await agent.connect();
    return { status: 200, text: '' };
  });
  return agents;
}
