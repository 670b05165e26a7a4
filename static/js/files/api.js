// Calls to the files API, on the cluster of the page, and how its answers are written.

import { NO_ANSWER, problemOf } from '../forms.js';

const cluster = new URLSearchParams(location.search).get('cluster');

/** The portal said no, or did not answer, which has the status 0. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{detail: string, field?: string}} problem
   */
  constructor(status, { detail, field } = NO_ANSWER) {
    super(detail);
    this.status = status;
    this.detail = detail;
    this.field = field;
  }
}

/**
 * @param {string} route
 * @param {Record<string, string>} [parameters]
 */
export function address(route, parameters = {}) {
  return `${route}?${new URLSearchParams({ ...(cluster && { cluster }), ...parameters })}`.replaceAll('%2F', '/');
}

/**
 * Throws a Refusal unless it succeeds.
 * @param {string} route below /api/v1/files
 * @param {Record<string, string>} [parameters]
 * @param {RequestInit} [init]
 */
export async function call(route, parameters, init) {
  const response = await fetch(address(`/api/v1/files${route}`, parameters), init).catch(() => undefined);
  if (!response) throw new Refusal(0);
  if (!response.ok) throw new Refusal(response.status, await problemOf(response));
  return response;
}

/**
 * @param {string} route
 * @param {Record<string, string>} [parameters]
 * @param {RequestInit} [init]
 */
export async function get(route, parameters, init) {
  return (await call(route, parameters, init)).json();
}

/**
 * @param {string} route
 * @param {object} [body]
 */
export function post(route, body = {}) {
  return call(route, {}, { method: 'POST', body: JSON.stringify(body) });
}

/**
 * For `catch`: hands a Refusal on, and lets any other error through.
 * @template T
 * @param {(refusal: Refusal) => T} handle
 */
export function refused(handle) {
  return (/** @type {unknown} */ error) => {
    if (!(error instanceof Refusal)) throw error;
    return handle(error);
  };
}

/**
 * HTML cannot carry every name as it is, so paths in attributes are percent-encoded.
 * @param {HTMLElement} element
 */
export function pathOf(element) {
  return decodeURIComponent(element.dataset.path ?? '');
}

/**
 * @param {string} folder
 * @param {string} name
 */
export function join(folder, name) {
  return `${folder.replace(/\/$/, '')}/${name}`;
}

/** @param {string} path */
export function nameOf(path) {
  return path.slice(path.lastIndexOf('/') + 1) || '/';
}

/** @param {string} path */
export function folderOf(path) {
  return path.slice(0, Math.max(path.lastIndexOf('/'), 0)) || '/';
}

/**
 * With the bytes that are not UTF-8 spelled out.
 * @param {string} name
 */
export function shown(name) {
  return name.replace(/[\u{10FF80}-\u{10FFFF}]/gu, (byte) => `\\x${(byte.codePointAt(0) ?? 0).toString(16).slice(-2).toUpperCase()}`);
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KB', 'MB', 'GB', 'TB', 'PB'][power]}`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;
}
