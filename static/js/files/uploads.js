// Uploads of files and folders, by tus. They outlast a lost connection, and after a reload
// the same file, dropped on the same folder, goes on where it stopped.

import { find, notify, on } from '../dom.js';
import { Activity, askIfTaken, showChanges } from './activity.js';
import { Refusal, address, count, join, pathOf, post, refused, size } from './api.js';

/** @typedef {{name: string, file?: File}} Item a name may hold folders; without a file, it is an empty folder */

/** @type {typeof import('../../vendor/tus/tus.js')} */
const tus = Reflect.get(window, 'tus');

const AT_ONCE = 3;
const FIRST_CHUNK_BYTES = 32 * 1024 * 1024;
/** Under the smallest limit that proxies commonly set. */
const SMALL_BYTES = 512 * 1024;
/** About an hour in all, counted anew after any progress. */
const RETRY_DELAYS_MS = [0, 500, 1000, 2000, 3000, ...Array(720).fill(5000)];
const MAX_PROBLEMS = 20;

let chunkBytes = FIRST_CHUNK_BYTES;
let batches = 0;

/** @param {Error} error */
function refusalOf(error) {
  const response = 'originalResponse' in error ? /** @type {import('../../vendor/tus/tus.js').DetailedError} */ (error).originalResponse : null;
  if (!response) return new Refusal(0, { detail: 'The connection was lost, or the file cannot be read. Upload it again to go on.' });
  const isProblem = response.getHeader('content-type') === 'application/problem+json' && response.getBody();
  return new Refusal(response.getStatus(), isProblem ? JSON.parse(response.getBody()) : { detail: `The portal answered with status ${response.getStatus()}.` });
}

/**
 * Fails if the file was changed or removed since it was chosen, which tus would take for a lost connection.
 * @param {File} file
 */
function checkReadable(file) {
  return file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Refusal(0, { detail: `${file.name} cannot be read on this computer. It may have changed since you chose it.` });
  });
}

/** All that was dropped or chosen at one time. */
class Batch {
  #folder;
  #queue;
  #activity;
  #total;
  #done = { files: 0, bytes: 0, skipped: 0 };
  /** @type {Map<Item, number>} bytes sent of those under way */
  #sent = new Map();
  /** @type {string[]} */
  #problems = [];
  #stop = new AbortController();
  /** @type {Promise<string> | undefined} */
  #ifTaken;
  /** Why nothing moves, while it is tried again. */
  #holdUp = '';

  /**
   * @param {string} folder
   * @param {Item[]} items
   */
  constructor(folder, items) {
    this.#folder = folder;
    this.#queue = items.toReversed();
    this.#total = { files: items.length, bytes: items.reduce((sum, item) => sum + (item.file?.size ?? 0), 0) };
    this.#activity = new Activity(`Upload ${items.length === 1 ? items[0].name : count(items.length, 'file')}`);
  }

  async run() {
    batches += 1;
    this.#showProgress();
    await Promise.all(Array.from({ length: AT_ONCE }, () => this.#work())).finally(() => (batches -= 1));
    const { files, skipped } = this.#done;
    if (this.#problems.length > 0) {
      const names = this.#queue.slice(-MAX_PROBLEMS).map((item) => item.name).reverse().join(', ');
      const untried = names ? [`${count(this.#queue.length, 'file')} not tried: ${names}${this.#queue.length > MAX_PROBLEMS ? ' …' : ''}`] : [];
      this.#activity.failed([...untried, ...this.#problems.slice(0, MAX_PROBLEMS)], this.#problems.length);
    } else {
      this.#activity.remove();
      notify(`${this.#stop.signal.aborted ? 'Canceled. ' : ''}Uploaded ${count(files, 'file')}${skipped ? `, and skipped ${skipped}` : ''}.`);
    }
    showChanges();
  }

  async #work() {
    for (let item; !this.#stop.signal.aborted && (item = this.#queue.pop()); ) {
      const { name, file } = item;
      const sending = file ? this.#send(item, file, false) : post('', { path: join(this.#folder, name), kind: 'folder' }).then(() => true);
      const isSent = await sending.catch(refused(({ status, detail }) => {
        if (!file && status === 409) return true;
        this.#problems.push(detail);
        // Signed out, or no room: the others would fare no better.
        if (status === 401 || status === 507) this.#stop.abort('halt');
        return undefined;
      }));
      if (isSent) this.#done.files += 1;
      if (isSent === false && !this.#stop.signal.aborted) this.#done.skipped += 1;
      this.#done.bytes += file?.size ?? 0;
      this.#sent.delete(item);
      this.#showProgress();
    }
  }

  /**
   * @param {Item} item
   * @param {File} file
   * @param {boolean} replace
   * @returns {Promise<boolean>} whether it was sent
   */
  async #send(item, file, replace) {
    const tried = chunkBytes;
    return this.#transfer(item, file, replace).catch(refused(async (refusal) => {
      if (refusal.status === 413 && tried > SMALL_BYTES) {
        chunkBytes = Math.min(chunkBytes, Math.max(tried / 4, SMALL_BYTES));
        return this.#send(item, file, replace);
      }
      if (refusal.status !== 412 || replace) throw refusal;
      const answer = await (this.#ifTaken ??= askIfTaken(refusal.detail, 'skip'));
      if (!answer) this.#stop.abort();
      return answer === 'replace' && this.#send(item, file, true);
    }));
  }

  /**
   * @param {Item} item
   * @param {File} file
   * @param {boolean} replace
   * @returns {Promise<boolean>}
   */
  async #transfer(item, file, replace) {
    const { signal } = this.#stop;
    const endpoint = address('/api/v1/files/uploads', { path: this.#folder });
    const isSmall = file.size <= SMALL_BYTES;
    const { promise, resolve, reject } = /** @type {PromiseWithResolvers<boolean>} */ (Promise.withResolvers());
    /** @type {import('../../vendor/tus/tus.js').Upload} */
    const upload = new tus.Upload(file, {
      endpoint,
      metadata: { filename: item.name, replace: String(replace) },
      chunkSize: chunkBytes,
      uploadDataDuringCreation: isSmall,
      storeFingerprintForResuming: !isSmall,
      removeFingerprintOnSuccess: true,
      fingerprint: async () => JSON.stringify([folderElement().dataset.owner, endpoint, item.name, file.size, file.lastModified, replace]),
      retryDelays: RETRY_DELAYS_MS,
      onShouldRetry: (error, attempt) => {
        const { status, detail } = refusalOf(error);
        this.#holdUp = status === 503 ? `${detail} Trying again.` : [0, 502, 504].includes(status) ? 'waiting for the connection' : '';
        this.#showProgress();
        checkReadable(file).catch((refusal) => upload.abort().then(() => reject(refusal)));
        // The node may know better where to go on.
        return Boolean(this.#holdUp) || (status === 409 && upload.url !== null && attempt < 3);
      },
      onAfterResponse: (_, response) => {
        if (response.getStatus() < 300) this.#holdUp = '';
      },
      onProgress: (bytes) => {
        this.#sent.set(item, bytes);
        this.#showProgress();
      },
      onSuccess: () => resolve(true),
      onError: (error) => {
        const refusal = refusalOf(error);
        // What has arrived is kept if it can be gone on with, unless it is what fills the disk.
        const tidied = [412, 507].includes(refusal.status) ? upload.abort(true).catch(() => {}) : Promise.resolve();
        tidied.then(() => reject(refusal));
      },
    });
    const [earlier] = isSmall ? [] : await upload.findPreviousUploads();
    if (signal.aborted) return false;
    if (earlier) upload.resumeFromPreviousUpload(earlier);
    const cancel = () => {
      if (signal.reason === 'halt') return;
      upload.options.retryDelays = [];
      upload.abort(true).catch(() => {}).then(() => resolve(false));
    };
    signal.addEventListener('abort', cancel);
    upload.start();
    return promise.finally(() => signal.removeEventListener('abort', cancel));
  }

  #showProgress() {
    const bytes = [...this.#sent.values()].reduce((sum, sent) => sum + sent, this.#done.bytes);
    const figures = `${size(bytes)} of ${size(this.#total.bytes)}${this.#holdUp && ` · ${this.#holdUp}`}`;
    const share = this.#total.bytes > 0 ? bytes / this.#total.bytes : this.#done.files / this.#total.files;
    this.#activity.running(figures, share, () => this.#stop.abort());
  }
}

function folderElement() {
  return find('#folder', HTMLElement);
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<Item[]>}
 */
async function itemsOf(entry) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) return [{ name, file: await new Promise((...settle) => /** @type {FileSystemFileEntry} */ (entry).file(...settle)) }];
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const found = [];
  // A hundred at a time.
  for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length > 0; ) {
    found.push(...(await Promise.all(some.map(itemsOf))));
  }
  return found.length > 0 ? found.flat() : [{ name }];
}

on('click', '[data-chooses]', (button) => find(`#${button.dataset.chooses}`, HTMLElement).click());

on('change', 'input[type=file]', (input) => {
  if (!(input instanceof HTMLInputElement) || !input.files?.length) return;
  new Batch(pathOf(folderElement()), [...input.files].map((file) => ({ name: file.webkitRelativePath || file.name, file }))).run();
  input.value = '';
});

addEventListener('dragover', (event) => {
  if (!event.dataTransfer?.types.includes('Files')) return;
  event.preventDefault();
  document.body.classList.add('dropping');
});
addEventListener('dragleave', (event) => event.relatedTarget || document.body.classList.remove('dropping'));

addEventListener('drop', async (event) => {
  document.body.classList.remove('dropping');
  if (!event.dataTransfer?.types.includes('Files')) return;
  event.preventDefault();
  if (!folderElement().hasAttribute('data-writable')) return notify('You may not write in this folder.', 'bad');
  const folder = pathOf(folderElement());
  const found = [...event.dataTransfer.items].map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry ? itemsOf(entry) : file ? [{ name: file.name, file }] : [];
  });
  const items = await Promise.all(found).catch((error) => notify(`What you dropped cannot be read: ${error.message}`, 'bad'));
  if (items?.flat().length) new Batch(folder, items.flat()).run();
});

addEventListener('beforeunload', (event) => batches > 0 && event.preventDefault());
