// oidc-provider on a free loopback port. It registers any client, and its login form takes any name.
// Usage: node provider.mjs NODE_MODULES PRIVATE_JWK. It prints its issuer, and exits when its input closes.
import { once } from "node:events";
import { createServer } from "node:http";

const [modules, key] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  jwks: { keys: [JSON.parse(key)] },
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, resource) => ({ scope: "", audience: resource, accessTokenFormat: "jwt" }),
    },
  },
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
process.stdin.on("end", () => process.exit()).resume();
