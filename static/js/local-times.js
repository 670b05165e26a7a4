// For a page that has no other script.

import { localizeTimes } from './dom.js';

localizeTimes(document);
