// A certified OpenID provider on loopback. Any password will do, and a name says what groups it is in.
//
// Usage: NODE_PATH=…/node_modules node provider.cjs REDIRECT_URL
// It prints its address.

const { createServer } = require("node:http");

const GROUPS = { "dev-2": ["sre"], "dev-3": ["sre", "security"] };

async function main() {
  const { default: Provider } = await import(require.resolve("oidc-provider"));
  const server = createServer();
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const issuer = `http://localhost:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "runbell", client_secret: "a+secret/with:signs%", redirect_uris: [process.argv[2]] }],
    pkce: { required: () => true },
    claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
    findAccount: (_, name) => ({
      accountId: name,
      claims: () => ({ sub: name, preferred_username: name, groups: GROUPS[name] ?? ["sales"] }),
    }),
  });
  server.on("request", provider.callback());
  console.log(`issuer ${issuer}`);
}

main();
