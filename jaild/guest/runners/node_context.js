// A live Node: runs each cell in one global scope, and prints the value of a last expression.
// A line with a cell's path arrives on descriptor 3, and is answered by a line with its exit code. In a
// sandbox, where several share a jail, JAILD_CONTEXT names this one's folder, and node_sandbox.js reports results.
'use strict';
const { createHook } = require('async_hooks');
const fs = require('fs');
const Module = require('module');
const net = require('net');
const path = require('path');
const process = require('process'); // a cell may replace any global
const timers = require('timers/promises');
const url = require('url');
const util = require('util');
const vm = require('vm');
const { rewrite } = require('./node_cell.js');
const { forgetEdited, prepareImports, watchLoaded } = require('./node_edits.js');
const { lookOnlyWherePackagesExist } = require('./node_imports.js');

const FOLDER = process.env.JAILD_CONTEXT ?? '/code';
const sandbox = process.env.JAILD_CONTEXT ? require('./node_sandbox.js') : null;
const STDIN = `${FOLDER}/stdin`;
const CALLBACK_MILLISECONDS = 1000;
const DIRECTORY = '/code/.directory';
const NOTES = `${FOLDER}/.notes`;
const { stdout, stderr } = process;
const [print, printError] = [stdout, stderr].map((stream) => stream.write.bind(stream));
const spares = [1, 2].map((fd) => fs.openSync(`/proc/self/fd/${fd}`, 'w'));

const fileWork = new Set(); // begun in the running cell, and not yet called back
let typed = false; // the cell is TypeScript, where an imported name may be only a type
let abandon = null; // ends the running cell with an exit code

const note = (text) => fs.appendFileSync(NOTES, `${text}\n`);

function defineGlobals(dirname) {
  const filename = path.join(dirname, 'main.js');
  process.argv.splice(1, Infinity, filename);
  const main = new Module('.', null);
  Object.assign(main, { filename, path: dirname });
  main.paths = Module._nodeModulePaths(dirname);
  process.mainModule = main;
  main._compile('module.exports = [require, (specifier, options) => import(specifier, options)]', filename);
  const [require, importHere] = main.exports;
  const load = (...request) => (prepareImports(request[0]), importHere(...request));
  const exports = (main.exports = {});
  Object.assign(globalThis, { require, module: main, exports, __filename: filename, __dirname: dirname });
  const meta = { url: url.pathToFileURL(filename).href, filename, dirname };
  const take = async (specifier, names) => {
    const loaded = await (specifier.endsWith('.json') ? { default: require(specifier) } : load(specifier));
    const missing = !typed && names.find((name) => name !== null && !(name in loaded));
    if (missing) throw new SyntaxError(`The module '${specifier}' does not provide an export named '${missing}'`);
    return names.map((name) => (name === null ? loaded : loaded[name]));
  };
  Object.defineProperty(globalThis, '__jaild', { value: { load, meta, take }, configurable: true });
}

function openInput() {
  try { fs.closeSync(0); } catch {} // the last cell may have closed it
  fs.openSync(STDIN, 'r'); // takes the lowest descriptor
  let stream;
  Object.defineProperty(process, 'stdin', {
    configurable: true,
    get: () => (stream ??= fs.createReadStream(null, { fd: 0, autoClose: false })),
  });
}

// A cell may have closed or corked them.
function restoreOutput() {
  for (const [index, stream] of [stdout, stderr].entries()) {
    if (!fs.existsSync(`/proc/self/fd/${index + 1}`)) fs.openSync(`/proc/self/fd/${spares[index]}`, 'w');
    while (stream.writableCorked) stream.uncork();
  }
}

function enterDirectory() {
  if (!fs.existsSync(DIRECTORY)) return;
  process.chdir(DIRECTORY);
  defineGlobals(process.cwd());
}

function declare(name) {
  const existing = Object.getOwnPropertyDescriptor(globalThis, name);
  if (!existing || (existing.configurable && !existing.writable)) { // such as crypto, which has only a getter
    const value = globalThis[name];
    Object.defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true });
  }
}

function report(error) {
  const own = /^\s+at .*(\/jaild\/node_|node:internal\/|node:vm:|node:events:|\(<anonymous>\)).*?( \{)?$/;
  const lines = util.inspect(error).split('\n').map((line) => line.replace(own, (_, __, brace) => brace ?? '\0'));
  const text = `${error instanceof Error ? '' : 'Uncaught '}${lines.filter((line) => line !== '\0').join('\n')}\n`;
  if (sandbox && abandon) sandbox.failure(error, text);
  else printError(text);
}

function fail(error) {
  const interrupted = error?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED';
  try { report(interrupted ? new Error('Interrupted') : error); } catch {}
  return interrupted ? 130 : 1;
}

function parse(file) {
  typed = Boolean(sandbox) && file.endsWith('.ts');
  const written = fs.readFileSync(file, 'utf8').replace(/^\uFEFF/, '');
  const source = typed ? sandbox.withoutTypes(written, file) : written;
  try {
    return rewrite(source);
  } catch (error) {
    if (!error.loc) throw error;
    const { line, column } = error.loc;
    const shown = `${file}:${line}\n${source.split('\n')[line - 1].slice(0, 500)}\n${' '.repeat(Math.min(column, 500))}^`;
    throw Object.assign(new SyntaxError(error.message), { [util.inspect.custom]: () => `${shown}\nSyntaxError: ${error.message}` });
  }
}

// Node 26 lists no active resource for readFile and writeFile, so a hook follows them. It stays off in a Node that
// doesn't ask for `trackPromises`, where it would slow every await.
function watchFileWork() {
  let cheap = false;
  const hook = createHook({
    init: (id, type) => type === 'FSREQCALLBACK' && fileWork.add(id),
    after: (id) => fileWork.delete(id),
    get trackPromises() {
      cheap = true;
      return false;
    },
  });
  if (cheap) hook.enable();
}

const count = (kinds) => fileWork.size + process.getActiveResourcesInfo().filter((kind) => kinds.test(kind)).length;

// So that the output of `fs.readFile(name, callback)` belongs to this call. Timers and servers are not waited for.
async function letCallbacksRun() {
  await timers.setImmediate();
  for (let waited = 0; waited < CALLBACK_MILLISECONDS; waited += 2) {
    if (!count(/Req/)) return;
    await timers.setTimeout(2);
  }
}

const pendingWork = () => count(/Timeout|Process|Req/);

const showValue = sandbox?.showValue ?? ((value) => print(`${util.inspect(value)}\n`));

async function execute(file, cell) {
  enterDirectory();
  const edited = forgetEdited();
  if (edited.length) {
    note(`${edited.join(', ')} changed after loading. Names from before keep the old code: require or import it again.`);
  }
  const { names, scripts, hasValue, awaits } = parse(file);
  names.forEach(declare);
  const options = { filename: file, breakOnSigint: true, displayErrors: false };
  const [, outcome] = scripts.map((script) => (script.trim() ? vm.runInThisContext(script, options) : undefined));
  cell.awaiting = (awaits || hasValue) && util.types.isPromise(outcome);
  const value = cell.awaiting ? await outcome.finally(() => { cell.awaiting = false; }) : outcome;
  if (hasValue && value !== undefined && !cell.over) showValue(value);
  await letCallbacksRun();
  return process.exitCode ?? 0;
}

async function run(file) {
  const cell = { over: false, awaiting: false };
  fileWork.clear();
  const pendingBefore = pendingWork();
  openInput();
  process.exitCode = undefined;
  const restoreVariables = sandbox?.lendVariables(`${FOLDER}/variables`);
  const code = await new Promise((resolve) => {
    abandon = resolve;
    execute(file, cell).catch(fail).then(resolve);
  });
  [abandon, cell.over] = [null, true];
  restoreOutput();
  watchLoaded();
  restoreVariables?.();
  if (sandbox) return code;
  if (cell.awaiting) {
    note('The cell was left at an await, and goes on if that ever settles. stop_job ends the context for good.');
  } else if (code === 0 && pendingWork() > pendingBefore) {
    note('Timers or processes are still pending. What they print comes with later calls; await them to see it now.');
  }
  return code;
}

delete process.env.JAILD_CONTEXT;
defineGlobals(sandbox ? process.cwd() : process.env.HOME);
lookOnlyWherePackagesExist();
watchFileWork();
for (const stream of [stdout, stderr]) {
  stream._handle.setBlocking(true); // so a cell's output is in the pipe before its answer
  stream.end = (...last) => { // later cells need the stream
    stream.write(...(typeof last[0] === 'function' ? ['', last[0]] : [last[0] ?? '', ...last.slice(1)]));
    return stream;
  };
}
process.on('SIGINT', () => abandon?.(130));
process.on('uncaughtException', (error) => {
  const code = fail(error);
  abandon?.(code);
});
const channel = new net.Socket({ fd: 3 }); // Node has marked it close-on-exec
channel.on('data', async (line) => channel.write(`${await run(String(line).trimEnd())}\n`));
