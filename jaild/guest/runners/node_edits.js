// Keeps a context from serving a workspace module as it was before an edit.
'use strict';
const fs = require('fs');
const Module = require('module');
const path = require('path');
const { install, isWorkspaceCode } = require('./node_imports.js');

const JOURNAL = `${process.env.JAILD_CONTEXT ?? '/code'}/.imported`;
const HOME = process.env.HOME;

const edition = new Int32Array(new SharedArrayBuffer(4));
const stamps = new Map();
let hooked = false;

function stamp(file) {
  const found = fs.statSync(file, { throwIfNoEntry: false });
  return `${found?.mtimeMs} ${found?.size}`;
}

// The hooks may cost a thread, so they wait for the first import that needs them.
exports.prepareImports = (specifier) => {
  if (hooked || Module.isBuiltin(specifier)) return;
  hooked = true;
  install({ journal: JOURNAL, edition });
};

exports.watchLoaded = () => {
  const files = Object.keys(require.cache).filter(isWorkspaceCode);
  if (fs.existsSync(JOURNAL)) {
    files.push(...fs.readFileSync(JOURNAL, 'utf8').split('\n').filter(Boolean));
    fs.unlinkSync(JOURNAL);
  }
  for (const file of files) if (!stamps.has(file) && fs.existsSync(file)) stamps.set(file, stamp(file));
};

// If any has changed, all are forgotten, since the others may hold parts of it. Returns the changed ones' names.
exports.forgetEdited = () => {
  const edited = [...stamps.keys()].filter((file) => stamps.get(file) !== stamp(file));
  if (edited.length) {
    for (const file of stamps.keys()) delete require.cache[file];
    stamps.clear();
    edition[0] += 1;
  }
  return edited.map((file) => path.relative(HOME, file));
};
