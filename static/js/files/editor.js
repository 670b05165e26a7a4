// The editor. A save changes only what was edited, and never overwrites a change made elsewhere unasked.

import * as cm from '../../vendor/codemirror/codemirror.js';
import { confirmed, find, on } from '../dom.js';
import { Refusal, call, nameOf, pathOf, refused } from './api.js';

const BOM = '\uFEFF';
/** @type {[object, RegExp][]} by a file's ending, or its #! line */
const LANGUAGES = [
  [cm.python, /\.py$|^#!.*python/], [cm.r, /\.r$|^#!.*Rscript/i], [cm.julia, /\.jl$|^#!.*julia/], [cm.octave, /\.m$/],
  [cm.c, /\.[ch]$/], [cm.cpp, /\.(cc|cpp|cxx|hpp|cu)$/], [cm.fortran, /\.f(or|\d\d)?$/i], [cm.json, /\.(json|ipynb)$/],
  [cm.yaml, /\.ya?ml$/], [cm.toml, /\.toml$/], [cm.xml, /\.xml$/],
  [cm.shell, /\.(sh|bash|sbatch|slurm|job|bashrc|bash_profile|profile|zshrc)$|^#!.*sh\b/],
];

const THEME = cm.EditorView.theme({
  '&': { height: '100%', color: 'var(--text)' },
  '&.cm-focused': { outline: 'none' },
  '.cm-scroller': { font: '13px/20px var(--mono)' },
  '.cm-content': { caretColor: 'var(--text)' },
  '.cm-gutters, .cm-panels': { background: 'var(--page)', color: 'var(--soft)', borderColor: 'var(--line)' },
  '.cm-activeLineGutter': { background: 'var(--tint)', color: 'var(--text)' },
  '.cm-textfield, .cm-button, .cm-panel.cm-search [name=close]': { background: 'var(--card)', color: 'var(--text)', fontSize: '13px' },
  '.cm-specialChar': { color: 'var(--bad)' },
  '.tok-comment, .tok-meta': { color: 'var(--soft)' },
  '.tok-keyword, .tok-typeName, .tok-propertyName': { color: 'var(--accent)' },
  '.tok-string, .tok-string2': { color: 'var(--ok)' },
  '.tok-number, .tok-atom, .tok-bool, .tok-definition': { color: 'var(--wait)' },
});

const host = find('#editor', HTMLElement);
const lineEnds = find('#line-ends', HTMLSelectElement);
const path = pathOf(host);
// In a shadow root, CodeMirror adds its styles in a way that the content security policy allows.
const root = host.attachShadow({ mode: 'open' });
const view = new cm.EditorView({ root, parent: root });

/** The file as it was last read or written. */
let saved = { version: '', bom: '', lineEnds: '', doc: view.state.doc };
let isSaving = false;

const isChanged = () => Boolean(saved.version) && (lineEnds.value !== saved.lineEnds || !view.state.doc.eq(saved.doc));

function showState() {
  const state = find('#state', HTMLElement);
  [state.textContent, state.className] = isSaving ? ['Saving…', 'tag run'] : isChanged() ? ['Not saved', 'tag wait'] : ['Saved', 'tag ok'];
  find('#submit', HTMLElement).hidden = !view.state.sliceDoc(0, 2).startsWith('#!') && !/\.(sh|bash|sbatch|slurm|job)$/.test(path);
}

/** @param {Refusal} [refusal] */
function showProblem(refusal) {
  const advice = refusal?.status === 401 ? ' Sign in again in another tab, and then save here.' : '';
  find('#problem', HTMLElement).hidden = !refusal;
  find('#problem-detail', HTMLElement).textContent = `${refusal?.detail}${advice}`;
  find('#conflict', HTMLElement).hidden = refusal?.status !== 412;
  find('#rescue', HTMLElement).hidden = !saved.version;
  if (!saved.version) find('#state', HTMLElement).hidden = host.hidden = Boolean(refusal);
}

/** @param {ArrayBuffer} bytes */
function decode(bytes) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // Said below.
  }
  const isUtf16 = ['255,254', '254,255'].includes(new Uint8Array(bytes.slice(0, 2)).join());
  const what = isUtf16 ? 'is in UTF-16. Convert it with iconv -f UTF-16 -t UTF-8' : 'is not text in UTF-8, and saving would damage it. If it is text, convert it first, for example with iconv -f LATIN1 -t UTF-8';
  throw new Refusal(415, { detail: `This file ${what}.` });
}

async function load() {
  const response = await call('/content', { path });
  const whole = decode(await response.arrayBuffer());
  const bom = whole.startsWith(BOM) ? BOM : '';
  const text = whole.slice(bom.length);
  lineEnds.value = !text.includes('\r') ? 'lf' : /\r(?!\n)|(?<!\r)\n/.test(text) ? 'mixed' : 'crlf';
  find('[value=mixed]', HTMLElement, lineEnds).hidden = lineEnds.value !== 'mixed';
  const [language] = LANGUAGES.find(([, sign]) => sign.test(path) || sign.test(text.slice(0, 100).match(/^#!.*/)?.[0] ?? '')) ?? [];
  const extensions = [
    // Where line ends are mixed, each carriage return stays in the text, and shows.
    lineEnds.value === 'mixed' ? cm.EditorState.lineSeparator.of('\n') : [],
    language ? cm.StreamLanguage.define(language) : [],
    cm.indentUnit.of(/^\t/m.test(text) || /makefile$/i.test(path) ? '\t' : '    '),
    cm.lineNumbers(), cm.highlightActiveLineGutter(), cm.highlightSpecialChars(), cm.history(), cm.bracketMatching(),
    cm.highlightSelectionMatches(), cm.syntaxHighlighting(cm.classHighlighter), THEME,
    cm.keymap.of([...cm.defaultKeymap, ...cm.historyKeymap, ...cm.searchKeymap, cm.indentWithTab]),
    cm.EditorView.contentAttributes.of({ 'aria-label': 'Text', tabindex: '0' }),
    cm.EditorView.updateListener.of((/** @type {{docChanged: boolean}} */ update) => update.docChanged && showState()),
  ];
  view.setState(cm.EditorState.create({ doc: text, extensions }));
  saved = { version: response.headers.get('etag') ?? '', bom, lineEnds: lineEnds.value, doc: view.state.doc };
  find('#controls', HTMLElement).hidden = false;
  showProblem();
  showState();
  view.focus();
}

function content() {
  const [text, ends] = [view.state.doc.toString(), lineEnds.value];
  return new Blob([saved.bom, ends === 'mixed' ? text : text.replace(/\r\n?|\n/g, ends === 'crlf' ? '\r\n' : '\n')]);
}

/** @param {Record<string, string>} [headers] */
async function save(headers = { 'If-Match': saved.version }) {
  if (isSaving || !saved.version) return;
  const [{ doc }, ends] = [view.state, lineEnds.value];
  isSaving = true;
  showState();
  await call('/content', { path }, { method: 'PUT', headers, body: content() }).then((response) => {
    saved = { ...saved, version: response.headers.get('etag') ?? '', lineEnds: ends, doc };
    showProblem();
  }, refused(showProblem));
  isSaving = false;
  showState();
}

on('click', '#save', () => save());
on('click', '#overwrite', () => save({}));
on('click', '#rescue', () => Object.assign(document.createElement('a'), { href: URL.createObjectURL(content()), download: nameOf(path) }).click());
on('change', '#line-ends', showState);

on('click', '#reload', async () => {
  if (await confirmed('Drop your changes?', 'The text is replaced by what the file holds now.', 'Drop them')) await load().catch(refused(showProblem));
});

on('click', '#submit', async (link, event) => {
  if (!isChanged()) return;
  event.preventDefault();
  await save();
  if (!isChanged()) link.click();
});

addEventListener('keydown', (event) => {
  if (event.key !== 's' || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  save();
});

addEventListener('beforeunload', (event) => isChanged() && event.preventDefault());
load().catch(refused(showProblem));
