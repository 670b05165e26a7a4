// Requests to the portal, as its administrator. In a route, `…` stands for the default cluster, as in docs/api.md.

import assert from 'node:assert/strict';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { portal } from './portal.js';

const agent = new http.Agent({ keepAlive: true, timeout: 5000 });
export const bearer = () => ({ authorization: `Bearer ${portal.token}` });

/** `route` is a method and a path. A body that is not text is sent as JSON, or as a form if it is one. */
export function send(route, body = '', headers = {}, options = {}) {
  const [method, path] = route.replace('…', '/clusters/default').split(' ');
  const isForm = body instanceof URLSearchParams;
  const bytes = Buffer.from(typeof body === 'string' || isForm ? String(body) : JSON.stringify(body));
  headers = { ...bearer(), 'content-length': bytes.length, ...(isForm && { 'content-type': 'application/x-www-form-urlencoded' }), ...headers };
  return new Promise((resolve, reject) => {
    const request = http.request(portal.url + path, { method, headers, agent, ...options }, async (response) => {
      const text = String(Buffer.concat(await response.toArray().catch((error) => (reject(error), []))));
      const json = /json/.test(response.headers['content-type']) ? JSON.parse(text || 'null') : undefined;
      resolve({ route: route.slice(0, 80), status: response.statusCode, headers: response.headers, text, json });
    });
    request.on('error', reject).end(bytes);
  });
}

export const api = (route, ...rest) => send(route.replace(/ (?!\/healthz)/, ' /api/v1'), ...rest);

export function taken(answer) {
  assert(answer.status < 400, `${answer.route ?? 'It'} was not taken: ${answer.status} ${answer.text.slice(0, 300)}`);
  return answer.json ?? answer.text;
}

export function refused(answer, status, cause) {
  const said = answer.json?.detail ?? answer.text.replace(/^[^]*<main|<[^>]*>/g, '');
  assert(answer.status === status && cause.test(said), `wanted ${status} ${cause}, got ${answer.status} ${said.slice(0, 300)}`);
}

export const must = async (...request) => taken(await api(...request));
export const get = (path) => must(`GET ${path}`);
export const page = async (path) => taken(await send(`GET ${path}`));
export const pages = (...paths) => Promise.all(paths.map(page));

/** Every item of a list, page by page. */
export async function all(path, cursor = '') {
  const { items, next } = await get(`${path}${path.includes('?') ? '&' : '?'}limit=1000&cursor=${encodeURIComponent(cursor)}`);
  return next ? items.concat(await all(path, next)) : items;
}

export async function until(path, isReady) {
  for (const began = Date.now(); ; await sleep(50)) {
    const found = await get(path);
    if (isReady(found)) return found;
    assert(Date.now() - began < 90_000, `${path} stayed at ${JSON.stringify(found)}`);
  }
}

export const submit = (job) => api('POST …/jobs', job);
export const ended = (path) => until(path, (it) => it.ended_at);
export const run = async (job) => ended(`…/jobs/${taken(await submit(job)).id}`);
