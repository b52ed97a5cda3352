// Requests to the workbench's own routes. Each stands alone, and says which browser and tab it is from.

const HOME = location.origin + location.pathname.replace(/\/?$/, "/");

class Refusal extends Error {}
class Unreachable extends Error {}
class LoginEnded extends Error {}

async function post(path, body, signal) {
  const headers = { "x-workbench-browser": secretIn(lasting, "browser"), "x-workbench-tab": secretIn(ofThisTab, "tab") };
  let response;
  try {
    response = await fetch(`${HOME}workbench/${path}`, { method: "POST", headers, body, signal });
  } catch {
    throw new Unreachable("The server cannot be reached. What you typed is kept: try again when it is back.");
  }
  if (response.ok) return response;
  if (response.status === 401) throw new LoginEnded("Your login has ended.");
  const { error } = await response.json().catch(() => ({}));
  // A proxy answers for a server that is away, and not in JSON.
  throw error ? new Refusal(error) : new Unreachable(`The server cannot be reached (HTTP ${response.status}).`);
}

async function call(name, given = {}, limitMs = null) {
  return (await (await post(`call/${name}`, JSON.stringify(given), limitMs && AbortSignal.timeout(limitMs))).json()).answer;
}

async function upload(file) {
  return (await (await post(`upload?name=${encodeURIComponent(file.name)}`, file)).json()).answer;
}

async function uploadAll(files) {
  const tokens = [];
  for (const file of files) tokens.push(await upload(file));
  return tokens;
}

async function download(name, given = {}) {
  const response = await post(`call/${name}`, JSON.stringify(given));
  const href = URL.createObjectURL(await response.blob());
  Object.assign(el("a"), { href, download: decodeURIComponent(response.headers.get("x-file-name")) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
