// What a context does only in a sandbox: results and errors as lines of JSON on descriptor 4, variables for one cell,
// and TypeScript.
'use strict';
const { spawnSync } = require('child_process');
const fs = require('fs');
const Module = require('module');
const process = require('process');
const util = require('util');

const RESULTS = 4;
const MAX_VALUE = 16 << 20; // a larger one is given only as text
const FORMATS = {
  'text/plain': 'text', 'text/html': 'html', 'text/markdown': 'markdown', 'text/latex': 'latex', 'image/svg+xml': 'svg',
  'image/png': 'png', 'image/jpeg': 'jpeg', 'application/pdf': 'pdf', 'application/javascript': 'javascript',
  'application/json': 'json',
};
const BUNDLE = Symbol.for('Jupyter.display'); // a method that gives a value's forms, by media type
const { stringify } = JSON; // a cell may replace any global
const { Buffer } = globalThis;
const startingPath = process.env.PATH;

const wellFormed = (_, value) => (typeof value === 'string' ? Buffer.from(value).toString() : value);

function send(record) {
  fs.writeFileSync(RESULTS, `\n${stringify(record, wellFormed)}\n`); // the first line end seals an interrupted record
}

function isData(value) {
  const plain = typeof value === 'object' && value && [null, Object.prototype].includes(Object.getPrototypeOf(value));
  try {
    return (plain || Array.isArray(value)) && stringify(value).length <= MAX_VALUE;
  } catch { // a cycle, or a BigInt
    return false;
  }
}

function show(value, main) {
  const text = typeof value === 'string' ? value : util.inspect(value);
  const result = { type: 'result', is_main_result: main, text };
  if (typeof value?.[BUNDLE] === 'function') {
    for (const [type, form] of Object.entries(value[BUNDLE]())) {
      const data = form instanceof Uint8Array ? Buffer.from(form).toString('base64') : form;
      if (FORMATS[type]) result[FORMATS[type]] = data;
      else (result.extra ??= {})[type] = data;
    }
  } else if (isData(value)) {
    result.json = value;
  }
  send(result);
}

exports.showValue = (value) => show(value, true);
globalThis.display = (...values) => values.forEach((value) => show(value, false));

exports.failure = (error, traceback) => {
  const known = util.types.isNativeError(error) || error instanceof Error;
  const value = known ? String(error.message) : typeof error === 'string' ? error : util.inspect(error);
  send({ type: 'error', name: known ? String(error.name) : 'Error', value, traceback });
};

// Returns a function that puts back what they replaced.
exports.lendVariables = (file) => {
  const pairs = fs.readFileSync(file, 'utf8').split('\0').slice(0, -1).map((pair) => pair.split(/=([^]*)/));
  const before = pairs.map(([name]) => [name, process.env[name]]);
  for (const [name, value] of pairs) process.env[name] = value;
  return () => {
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
  };
};

// An import that a cell does not use is kept, for the next.
exports.withoutTypes = (source, file) => {
  const settings = stringify({ compilerOptions: { verbatimModuleSyntax: true } });
  const flags = ['--loader=ts', '--log-level=error', `--sourcefile=${file}`, `--tsconfig-raw=${settings}`];
  flags.push(`--target=node${process.versions.node}`);
  const options = { input: source, encoding: 'utf8', maxBuffer: Infinity, env: { PATH: startingPath } };
  const done = spawnSync('esbuild', flags, options);
  if (done.status === 0) return done.stdout;
  if (!done.error) {
    const text = done.stderr.replace(/^.*?\[ERROR\] /, '').trim();
    throw Object.assign(new SyntaxError(text.split('\n')[0]), { [util.inspect.custom]: () => `SyntaxError: ${text}` });
  }
  if (done.error.code !== 'ENOENT') throw done.error;
  if (!Module.stripTypeScriptTypes) {
    throw new Error('TypeScript needs Node 22.13, or esbuild. Run `npm install -g esbuild`, or ask the operator.');
  }
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that this is experimental, which is not the cell's doing
  try {
    return Module.stripTypeScriptTypes(source);
  } finally {
    process.emitWarning = emitWarning;
  }
};
