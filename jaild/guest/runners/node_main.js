// Runs a script that may mix import, require and top-level await, with imports resolved as if it lay in the working
// directory. It starts before the script is known: the path arrives on descriptor 3. When a script starts itself again,
// the arguments are that path and the one that it takes for its own.
'use strict';
const fs = require('fs');
const Module = require('module');
const path = require('path');
const url = require('url');
const vm = require('vm');
require('./node_output.js'); // a policy may have replaced NODE_OPTIONS

const CODE_DIRECTORY = '/code';

function receivePath() {
  // These load on first use, which would otherwise be on the caller's time.
  void [process.stdout, process.stderr];
  new console.Console(new (require('stream').Writable)({ write: (chunk, encoding, done) => done() })).log('%s', 1, {});
  vm.compileFunction('');
  const received = fs.readFileSync(3, 'utf8');
  fs.closeSync(3);
  return received;
}

function isCommonJs(source, filename) {
  if (/\.[cm]js$/.test(filename)) return filename.endsWith('.cjs');
  try {
    vm.compileFunction(source, ['exports', 'require', 'module', '__filename', '__dirname']);
    return true;
  } catch {
    return false; // if it is no module either, the module loader reports the syntax error
  }
}

function runAsCommonJs(source, filename) {
  const main = new Module('.', null);
  main.filename = filename;
  main.paths = Module._nodeModulePaths(path.dirname(filename));
  process.mainModule = main;
  if (/\bimport\s*\(/.test(source) && fs.existsSync(process.env.NODE_PATH)) require('./node_imports.js').install({});
  main._compile(source, filename);
  main.loaded = true;
}

function runAsModule(source, filename) {
  const entry = { url: url.pathToFileURL(filename).href + '?main', source };
  Object.assign(globalThis, { require: Module.createRequire(filename), __filename: filename });
  globalThis.__dirname = path.dirname(filename);
  // A workspace file may have the same name, and the query keeps an import of it apart from this script.
  if (!fs.existsSync(filename) || filename === script) entry.url = url.pathToFileURL(filename).href;
  require('./node_imports.js').install({ entry });
  let settled = false;
  // What node does when it runs out of work while a top-level await still waits.
  process.once('beforeExit', () => process.once('exit', () => { if (!settled) process.exitCode ??= 13; }));
  import(entry.url).finally(() => { settled = true; });
}

// `new Worker(__filename)` and `fork(__filename)` name a file that is not there, so they go through this runner too.
function redirectSelfStarts(filename) {
  const isSelf = (target) => [filename, url.pathToFileURL(filename).href].includes(String(target).split('?')[0]);
  const threads = require('worker_threads');
  threads.Worker = class Worker extends threads.Worker {
    constructor(target, options) {
      if (isSelf(target)) super(__filename, { ...options, argv: [script, filename, ...(options?.argv ?? [])] });
      else super(target, options);
    }
  };
  const processes = require('child_process');
  const { fork } = processes;
  processes.fork = (target, ...rest) => {
    if (!isSelf(target)) return fork(target, ...rest);
    return fork(__filename, [script, filename, ...(Array.isArray(rest[0]) ? rest.shift() : [])], rest.find(Boolean));
  };
  Module.syncBuiltinESMExports();
}

const script = process.argv[2] ?? receivePath();
const unnamed = script.startsWith(CODE_DIRECTORY + '/');
const filename = process.argv[3] ?? (unnamed ? path.resolve(path.basename(script)) : script);
const source = fs.readFileSync(script, 'utf8').replace(/^\uFEFF/, '');
process.argv.splice(1, 3, filename);
if (unnamed && /worker_threads|child_process|cluster/.test(source)) redirectSelfStarts(filename);
(isCommonJs(source, filename) ? runAsCommonJs : runAsModule)(source, filename);
