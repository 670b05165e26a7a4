// Runs the trials. A file of them is `{ section: { row: { name: trial } } }`, in the words of docs/limits.md.

import { readFileSync, readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { api } from './harness/client.js';
import { CAP_MB, portal } from './harness/portal.js';

const [binary, word] = process.argv.slice(2);

const rows = readFileSync(new URL('../../docs/limits.md', import.meta.url), 'utf8').split('\n## ').slice(1).flatMap((text) => {
  const lines = text.split('\n');
  const cells = lines.filter((line) => line.startsWith('| ')).slice(1).map((line) => line.slice(2, -2).split(' | '));
  return cells.map(([what, limit, beyond]) => ({ section: lines[0], what, limit, beyond, trials: [] }));
});

const files = readdirSync(new URL('.', import.meta.url)).filter((name) => name.endsWith('.js') && name !== 'main.js').sort();
const [, first, step] = word.match(/^(\d+)\/(\d+)$/) ?? [];
const holdsWord = (text) => text.toLowerCase().includes(word.toLowerCase());

function isWanted(file, section, what, [name, trial]) {
  if (step) return !trial.isSlow && files.indexOf(file) % step === first - 1;
  if (word.endsWith('.js')) return !trial.isSlow && file === word;
  return trial.isSlow ? word && holdsWord(name) : [file, section, what, name].some(holdsWord);
}

for (const file of files) {
  for (const [section, table] of Object.entries((await import(`./${file}`)).default)) {
    for (const [what, trials] of Object.entries(table)) {
      const row = rows.find((it) => it.section === section && it.what === what);
      if (!row) throw new Error(`${file} names a row that docs/limits.md does not have under ${section}: ${what}`);
      row.trials.push(...Object.entries(trials).filter((it) => isWanted(file, section, what, it)));
    }
  }
}

const fault = (error) => [error.message.replace(/\s+/g, ' ').slice(0, 400)];

/** What went wrong in the trial, or to the head meanwhile. */
async function faultsOf(trial) {
  const seconds = trial.isSlow ? 3600 : 300;
  const late = async () => {
    await sleep(seconds * 1000, null, { ref: false });
    throw new Error(`it took over ${seconds} s`);
  };
  const faults = await Promise.race([trial(), late()]).then(() => [], fault);
  const health = await api('GET /healthz').then(({ status }) => (status === 200 ? [] : [`/healthz gives ${status}`]), fault);
  return [...faults, ...health, ...portal.harm()];
}

portal.install(binary);
const tried = rows.filter((row) => row.trials.length);
const total = { trials: 0, failed: 0, peak: 0 };
let section;
for (const row of tried) {
  if (row.section !== section) console.log(`\n${row.section}`);
  console.log(`  ${row.what}: ${row.limit}`);
  for (const [name, trial] of row.trials) {
    // A section shares one portal, until a trial fails or needs its own.
    const isFit = row.section === section && !trial.setup && portal.isUp;
    const faults = isFit ? [] : await portal.start(trial.setup).then(() => [], fault);
    section = row.section;
    const [began, watch] = [performance.now(), portal.watchMemory()];
    if (portal.isUp) faults.push(...(await faultsOf(trial)));
    const [seconds, peak] = [((performance.now() - began) / 1000).toFixed(1), watch.end()];
    console.log(`    ${faults.length ? 'FAILED' : 'ok    '} ${seconds.padStart(5)} s ${String(peak).padStart(4)} MB  ${name}`);
    for (const fault of faults) console.log(`           ${fault}`);
    Object.assign(total, { trials: total.trials + 1, failed: total.failed + Boolean(faults.length), peak: Math.max(total.peak, peak) });
    if (faults.length || trial.setup) portal.stop();
  }
}

if (!word) {
  console.log('\nNot tried');
  for (const row of rows.filter((it) => !it.trials.length)) console.log(`  ${row.section}: ${row.what}`);
}
console.log(`\n${total.trials} trials, of which ${total.failed} failed, in ${Math.round(process.uptime())} s.`);
console.log(`They tried all or part of ${tried.length} of the ${rows.length} rows. The peak was ${total.peak} MB; the usual cap is ${CAP_MB}.`);
process.exit(total.failed || !total.trials ? 1 : 0);
