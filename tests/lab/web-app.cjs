// A small web app, to be launched. It listens on the port or the socket that its argument names.

const { createHash } = require('node:crypto');
const { createServer } = require('node:http');

const BLOCK = Buffer.alloc(1 << 20, 'x');

const server = createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://app');
  switch (pathname.split('/').pop()) {
    case '':
      return response.setHeader('content-type', 'text/html').end('<!doctype html><link rel="icon" href="data:,"><script src="/static/app.js" defer></script><body>');
    case 'app.js':
      return response.setHeader('content-type', 'text/javascript').end('document.body.append("Served from the root")');
    case 'echo':
      response.setHeader('content-type', 'text/event-stream').flushHeaders();
      return request.on('data', (chunk) => response.write(chunk)).on('end', () => response.end());
    case 'events':
      return response.setHeader('content-type', 'text/event-stream').write('data: first\n\n');
    case 'answer':
      for (const [name, value] of searchParams) response.appendHeader(name, value);
      return response.end();
    case 'large':
      response.setHeader('content-length', 16 * BLOCK.length);
      for (let i = 0; i < 16; i++) response.write(BLOCK);
      return response.end();
    case 'quit':
      return response.end(() => process.exit(Number(searchParams.get('code'))));
    default:
      return response.end(JSON.stringify({ url: request.url, headers: request.headers, uid: process.getuid(), env: process.env }));
  }
});

// A WebSocket that sends each short message back.
server.on('upgrade', (request, socket) => {
  const accept = createHash('sha1').update(`${request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest('base64');
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.on('data', (frame) => socket.write(Buffer.from([frame[0], frame[1] & 127, ...frame.subarray(6).map((byte, i) => byte ^ frame[2 + (i % 4)])])));
  socket.on('error', () => socket.destroy());
});

const place = process.argv[2];
server.listen(Number(place) ? { port: Number(place), host: '127.0.0.1' } : { path: place }, () => console.log('listening'));
