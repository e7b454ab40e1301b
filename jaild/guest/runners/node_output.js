// Loaded by every Node in a jail, through NODE_OPTIONS. Node queues what a full pipe does not take, and drops the queue
// at process.exit or an uncaught error. Blocking writes leave nothing to drop.
'use strict';

for (const name of ['stdout', 'stderr']) {
  const { get, ...rest } = Object.getOwnPropertyDescriptor(process, name);
  let known;
  const blocking = () => {
    const stream = get.call(process);
    if (stream !== known) (known = stream)._handle?.setBlocking?.(true);
    return stream;
  };
  if (get && rest.configurable) Object.defineProperty(process, name, { ...rest, get: blocking });
}
