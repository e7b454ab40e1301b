// Loaded ahead of a TypeScript bundle, whose argument is its source's path. Lets one file use import, require and
// top-level await together, and see itself as lying in the working directory.
'use strict';
const { createRequire } = require('module');
const path = require('path');
const { pathToFileURL } = require('url');
require('./node_output.js'); // a policy may have replaced NODE_OPTIONS

// Workers and forked children load this file too, but are not given the argument.
const placed = (source) => (source.startsWith('/code/') ? path.resolve(path.basename(source)) : source);
const filename = (process.env.JAILD_TYPESCRIPT_SOURCE ??= placed(process.argv.splice(2, 1)[0]));
const main = { exports: {} };

Object.assign(globalThis, {
  require: createRequire(filename),
  module: main,
  exports: main.exports,
  __dirname: path.dirname(filename),
  __filename: filename,
  __url: pathToFileURL(filename).href,
});

// Node reads argv[1] to find the bundle as soon as this file returns; by the next tick it has.
const bundle = '/code/main.mjs';
if (process.argv[1] === bundle) process.nextTick(() => { process.argv[1] = filename; });

// `new Worker(__filename)` means this program, which Node can run only as the bundle.
const threads = require('worker_threads');
threads.Worker = class Worker extends threads.Worker {
  constructor(file, options) {
    super([filename, globalThis.__url].includes(String(file)) ? bundle : file, options);
  }
};

// So do `fork(__filename)` and a cluster's workers.
const processes = require('child_process');
const { fork } = processes;
processes.fork = (file, ...rest) => fork([filename, globalThis.__url].includes(String(file)) ? bundle : file, ...rest);
