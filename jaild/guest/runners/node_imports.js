// Hooks for `import`. Node before 22.15 runs them in a thread of its own, so all that they know is in `settings`:
//   entry    { url, source }: a module that is not where its URL says
//   journal  a file that gets the path of each workspace module that is imported
//   edition  a shared counter; when it changes, those modules are loaded afresh
'use strict';
const fs = require('fs');
const Module = require('module');
const path = require('path');
const { fileURLToPath, pathToFileURL } = require('url');

const HOME = process.env.HOME;
const GLOBAL_PACKAGES = `${HOME}/.local/lib/node_modules`;

let settings;

const isWorkspaceCode = (file) => file.startsWith(`${HOME}/`) && !file.includes('/node_modules/');

function isOnlyGlobal(specifier, parentURL) {
  const name = /^(@[^/]+\/)?[^./#:][^/:]*(?=\/|$)/.exec(specifier)?.[0];
  const holds = (folder) => fs.existsSync(`${folder}/${name}`);
  if (!name || !holds(GLOBAL_PACKAGES)) return false;
  return !Module._nodeModulePaths(path.dirname(fileURLToPath(parentURL))).some(holds);
}

function inEdition(specifier, parentURL) {
  const url = new URL(specifier, parentURL);
  if (url.search || !isWorkspaceCode(fileURLToPath(url))) return specifier;
  fs.appendFileSync(settings.journal, `${fileURLToPath(url)}\n`);
  return settings.edition[0] ? `${url}?edition=${settings.edition[0]}` : specifier;
}

// Node remembers that a package.json was missing, and would misread a package that is installed after a failed require.
function lookOnlyWherePackagesExist() {
  const findPath = Module._findPath;
  Module._findPath = (request, directories, ...rest) => {
    const name = /^(@[^/]+\/)?[^./][^/]*/.exec(request)?.[0];
    const holds = (directory) => ['', '.js', '.json', '.node'].some((end) => fs.existsSync(`${directory}/${name}${end}`));
    return findPath(request, name && directories ? directories.filter(holds) : directories, ...rest);
  };
}

exports.initialize = (data) => {
  settings = data;
  lookOnlyWherePackagesExist();
};

exports.resolve = (specifier, context, next) => {
  const { parentURL, conditions } = context;
  if (specifier === settings.entry?.url) return { url: specifier, shortCircuit: true };
  if (!parentURL?.startsWith('file:') || [...conditions].includes('require')) return next(specifier, context);
  if (settings.journal && /^(\.{0,2}\/|file:)/.test(specifier)) return next(inEdition(specifier, parentURL), context);
  if (!isOnlyGlobal(specifier, parentURL)) return next(specifier, context);
  return next(specifier, { ...context, parentURL: pathToFileURL(GLOBAL_PACKAGES).href });
};

exports.load = (url, context, next) => (
  url === settings.entry?.url ? { format: 'module', source: settings.entry.source, shortCircuit: true } : next(url, context)
);

exports.install = (data) => {
  settings = data;
  if (Module.registerHooks) Module.registerHooks({ resolve: exports.resolve, load: data.entry && exports.load });
  else Module.register(pathToFileURL(__filename), { data });
};

exports.isWorkspaceCode = isWorkspaceCode;
exports.lookOnlyWherePackagesExist = lookOnlyWherePackagesExist;
