import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['static/vendor/', 'target/'] },
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-var': 'error', 'prefer-const': 'error', 'no-eval': 'error' } },
  { files: ['static/js/**'], languageOptions: { globals: globals.browser } },
  // Browser tests run in Node.js and hand functions to the page.
  { files: ['tests/**'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
