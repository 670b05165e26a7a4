// A file system that hangs.

import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { portal } from './portal.js';

/** FUSE with nobody serving it hangs as NFS does when its server has gone. Gives a function that makes it fail instead. */
export function hang(point) {
  fs.mkdirSync(point, { recursive: true });
  let server = fs.openSync('/dev/fuse', 'r+');
  const options = 'fd=3,rootmode=40755,user_id=0,group_id=0,allow_other';
  execFileSync('mount', ['-icn', '-t', 'fuse', '-o', options, 'hung', point], { stdio: ['ignore', 'ignore', 'pipe', server] });
  const end = () => (server &&= fs.closeSync(server));
  portal.atStop(() => (end(), execFileSync('umount', ['-lcn', point])));
  return end;
}
