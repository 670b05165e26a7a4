// An OpenID Connect provider for one test, on the package oidc-provider. Each start makes a new signing key.
//
//   node oidc-provider.js PORT PORTAL_URL ACCOUNTS_FILE
//
// The file maps subjects to claims, and is read for every request. Signing in takes only a subject.

import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import Provider from 'oidc-provider';

const [port, portal, accountsFile] = process.argv.slice(2);
const SCOPES = { openid: ['sub'], profile: ['name', 'preferred_username'], email: ['email', 'email_verified'], groups: ['groups'] };
const signingKey = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' });

/** The package's own pages load a font from another host. */
function show(context, html) {
  context.type = 'html';
  context.body = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">${html}`;
}

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: 'nodehouse',
      client_secret: 'Lab Secret:+1',
      grant_types: ['authorization_code', 'refresh_token'],
      redirect_uris: [`${portal}/auth/oidc/callback`],
      post_logout_redirect_uris: [`${portal}/`],
    },
  ],
  claims: SCOPES,
  jwks: { keys: [signingKey] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  findAccount(_, accountId) {
    const claims = JSON.parse(readFileSync(accountsFile, 'utf8'))[accountId];
    return claims && { accountId, claims: () => ({ ...claims, sub: accountId }) };
  },
  renderError: (context, { error }) => show(context, error),
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: {
      logoutSource: (context, form) => show(context, `${form}<button form="op.logoutForm" name="logout" value="yes">Sign out here too</button>`),
    },
  },
});

provider.use(async (context, next) => {
  if (!context.path.startsWith('/interaction/')) return next();
  if (context.method === 'GET') return show(context, '<form method="post"><label>Subject <input name="subject"></label><button>Go on</button></form>');
  const accountId = new URLSearchParams(await text(context.req)).get('subject');
  const grant = new provider.Grant({ accountId, clientId: 'nodehouse' });
  grant.addOIDCScope(Object.keys(SCOPES).join(' '));
  const result = accountId ? { login: { accountId }, consent: { grantId: await grant.save() } } : { error: 'access_denied' };
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.listen(port, '127.0.0.1', () => console.log('The provider listens.'));
