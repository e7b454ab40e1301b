// Bun's own writers make a pipe non-blocking. They then drop what is queued at an exit call, and console.log drops
// whatever does not fit at once. These take their place, and wait for the pipe instead.
const builtin = process.getBuiltinModule; // on first use: loading them takes as long as Bun's start

function writeAll(fd, data) {
  const bytes = ArrayBuffer.isView(data) ? Buffer.from(data.buffer, data.byteOffset, data.byteLength) : Buffer.from(data);
  for (let written = 0; written < bytes.length; ) {
    try {
      written += builtin('fs').writeSync(fd, bytes, written);
    } catch (error) {
      if (error.code !== 'EAGAIN') throw error;
      Bun.sleepSync(1); // a child that shares the pipe has made it non-blocking
    }
  }
  return bytes.length;
}

for (const [fd, name] of [[1, 'stdout'], [2, 'stderr']]) {
  if (process.binding('tty_wrap').isTTY(fd)) continue;
  const write = (chunk, _encoding, done) => {
    writeAll(fd, chunk);
    done();
  };
  let stream;
  process[name] = undefined; // or defineProperty would first make Bun's own stream
  Object.defineProperty(process, name, {
    get: () => (stream ??= Object.assign(new (builtin('stream').Writable)({ write }), { fd, _isStdio: true })),
    set: (replacement) => (stream = replacement),
  });
  const nothing = () => 0;
  const sink = { start: nothing, flush: nothing, end: nothing, ref: nothing, unref: nothing };
  Bun[name].writer = () => ({ ...sink, write: (data) => writeAll(fd, data) });
}
