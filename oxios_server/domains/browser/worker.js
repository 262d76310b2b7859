// Drives Chromium with Playwright, inside a sandbox. Arguments: Playwright's package, and Chromium.
//
// It reads one JSON request a line and prints one JSON reply a line, whose `result` is the rpc's
// response. The sandbox and the proxy are the boundary: nothing here guards hosts or files.
"use strict";

const fs = require("node:fs");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { stripVTControlCharacters } = require("node:util");

const [playwright, executablePath] = process.argv.slice(2);
const MAX_TABS = 8;
const MAX_NOTES = 20;
const MAX_JSON_CHARS = 1_000_000;
// What model providers take: 8000 pixels a side, and 5 MB as base64.
const MAX_PIXELS = 8000;
const MAX_IMAGE_BYTES = 3_500_000;
// How long a page that has missed a deadline gets to show that it is alive.
const PROBE_MS = 3000;
const LOAD_MS = 10_000;
const KNOWN_ERRORS = [
  ["net::ERR_FILE_NOT_FOUND", "missing", "there is no such file"],
  ["net::ERR_TUNNEL_CONNECTION_FAILED", "failed", "the host cannot be resolved or reached"],
  ["Download is starting", "invalid", "it is a file to download, which the browser does not do"],
];

class Failure extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

let context;
// The last is the one that calls act on.
let tabs = [];
let acceptDialog = false;
// Since the last reply.
const messages = new Set();
const failed = new Set();

function note(set, text, most) {
  if (set.size < MAX_NOTES) set.add(text.slice(0, most));
}

// To Playwright, 0 is no limit.
const left = (deadline) => Math.max(1, deadline - Date.now());

function within(ms, promise) {
  let timer;
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Failure("timeout", "the page did not finish")), ms);
  });
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}

function writeProfile(folder) {
  const bundle = process.env.SSL_CERT_FILE ? fs.readFileSync(process.env.SSL_CERT_FILE, "ascii") : "";
  const roots = [...bundle.matchAll(/BEGIN CERTIFICATE-+([^-]+)/g)].map(([, text]) =>
    text.replace(/\s/g, ""),
  );
  const preferences = {
    // Chromium reads no PEM file. This is where its CACertificates policy puts extra roots.
    certificates: { ca_certificates: roots },
    // Each of these would make requests that no page asked for.
    alternate_error_pages: { enabled: false },
    autofill: { profile_enabled: false, credit_card_enabled: false },
    credentials_enable_service: false,
    profile: { password_manager_leak_detection: false },
    browser: { enable_spellchecking: false },
    spellcheck: { dictionaries: [], dictionary: "" },
    net: { network_prediction_options: 2 },
    safebrowsing: { enabled: false },
    search: { suggest_enabled: false },
    signin: { allowed: false, allowed_on_next_startup: false },
    translate: { enabled: false },
  };
  fs.mkdirSync(`${folder}/Default`, { recursive: true });
  fs.writeFileSync(`${folder}/Default/Preferences`, JSON.stringify(preferences));
}

async function launch() {
  const profile = `${process.env.HOME}/profile`;
  writeProfile(profile);
  const server = process.env.HTTP_PROXY;
  context = await require(playwright).chromium.launchPersistentContext(profile, {
    executablePath,
    // Chromium's own sandbox needs new namespaces, which ours forbids.
    chromiumSandbox: false,
    acceptDownloads: false,
    viewport: { width: 1280, height: 720 },
    // Loopback goes to the proxy too, or its refusals would not be listed.
    proxy: server ? { server, bypass: "<-loopback>" } : undefined,
    // Playwright switches off the rest of the background networking. One component is fetched
    // even so, unless its source is an address that leads nowhere.
    args: ["--disable-gpu", "--disable-quic", "--component-updater=url-source=about:blank"],
    timeout: 0,
  });
  context.on("close", () => process.exit(1));
  context.on("page", adopt);
  context.on("dialog", (dialog) => {
    const accept = acceptDialog || dialog.type() === "beforeunload";
    const answer = accept ? "accepted" : "dismissed";
    note(messages, `${dialog.type()} dialog, ${answer}: ${dialog.message()}`, 300);
    (accept ? dialog.accept() : dialog.dismiss()).catch(() => {});
  });
  context.on("weberror", (event) => note(messages, `uncaught: ${event.error().message}`, 300));
  context.on("console", (line) => {
    if (line.type() !== "error" || line.location().url.endsWith("/favicon.ico")) return;
    note(messages, `console: ${line.text()}`, 300);
  });
  context.on("requestfailed", (request) => note(failed, request.url(), 2048));
  context.pages().forEach(adopt);
}

function adopt(page) {
  const tab = { page, status: 0, target: "", crashed: false, opening: false };
  const isMain = (request) => {
    try {
      return request.isNavigationRequest() && request.frame() === page.mainFrame();
    } catch {
      return false; // Its frame does not exist yet.
    }
  };
  page.on("request", (request) => isMain(request) && (tab.target = request.url()));
  page.on("response", (response) => isMain(response.request()) && (tab.status = response.status()));
  page.on("crash", () => (tab.crashed = true));
  page.on("close", () => (tabs = tabs.filter((other) => other !== tab)));
  // Playwright tells of a new tab only once it has loaded, which is after the click has returned.
  tab.watched = context
    .newCDPSession(page)
    .then((session) => session.on("Page.windowOpen", () => (tab.opening = true)).send("Page.enable"))
    .catch(() => {});
  tabs.push(tab);
  if (tabs.length > MAX_TABS) page.close().catch(() => {});
}

// Leaves one blank tab. Cookies and storage stay.
async function reset() {
  const old = tabs.map((tab) => tab.page);
  await context.newPage();
  await Promise.all(old.map((page) => page.close()));
}

// Runs an action, and waits for the page or the tab that it opens.
async function acting(tab, action) {
  await tab.watched;
  tab.opening = false;
  await action();
  if (tab.opening && tabs.at(-1) === tab) {
    await context.waitForEvent("page", { timeout: 5000 }).catch(() => {});
  }
  await tabs.at(-1)?.page.waitForLoadState("domcontentloaded");
}

function part(name, text, { offset, max_chars }) {
  if (offset > text.length) {
    throw new Failure("invalid", `offset is past the end: there are ${text.length} characters`);
  }
  let end = offset + max_chars;
  // Never between the halves of a surrogate pair.
  if (text.codePointAt(end - 1) > 0xffff) end += 1;
  return { [name]: text.slice(offset, end), next_offset: end < text.length ? end : 0 };
}

// Runs in the page.
function describe(all, { offset, limit }) {
  const cut = (text) => String(text ?? "").slice(0, 500);
  const isField = (element) => element.matches("input, textarea, select");
  const elements = all.slice(offset, offset + limit).map((element) => ({
    tag: cut(element.localName),
    text: cut(isField(element) ? element.value : (element.innerText ?? element.textContent).trim()),
    attributes: Object.fromEntries(
      [...element.attributes].slice(0, 20).map(({ name, value }) => [cut(name), cut(value)]),
    ),
    hidden: !element.checkVisibility({ visibilityProperty: true }),
  }));
  return { total: all.length, elements };
}

const actions = {
  async navigate(tab, { url, wait_for }, deadline) {
    await Promise.all(tabs.filter((other) => other !== tab).map((other) => other.page.close()));
    tab.target = url;
    try {
      await tab.page.goto(url, { waitUntil: "domcontentloaded" });
    } catch (error) {
      // Chromium shows its error page a moment later, which would interrupt the next navigation.
      if (/net::ERR_(?!ABORTED)/.test(error.message)) {
        await tab.page.waitForURL(/^chrome-error:/, { timeout: PROBE_MS }).catch(() => {});
      }
      throw error;
    }
    // One slow picture should not make the whole page an error.
    const timeout = Math.min(LOAD_MS, left(deadline) / 2);
    await tab.page.waitForLoadState("load", { timeout }).catch(() => {
      note(messages, "parts of the page are still loading", 300);
    });
    if (wait_for) await tab.page.locator(wait_for).first().waitFor({ timeout: left(deadline) });
  },

  click: (tab, { selector }) => acting(tab, () => tab.page.locator(selector).click()),

  type: (tab, { selector, text, submit }) =>
    acting(tab, async () => {
      const field = tab.page.locator(selector);
      const tag = await field.evaluate((element) => element.localName);
      await (tag === "select" ? field.selectOption(text) : field.fill(text));
      if (submit) await field.press("Enter");
    }),

  async evaluate({ page }, { script }) {
    const value = await page.evaluate((source) => {
      const found = (0, eval)(source);
      return typeof found === "function" ? found() : found;
    }, script);
    const json = JSON.stringify(value, (_, item) => (typeof item === "bigint" ? `${item}` : item));
    if (json?.length > MAX_JSON_CHARS) {
      throw new Failure("invalid", `the value is over ${MAX_JSON_CHARS} characters as JSON`);
    }
    return { json: json ?? "null" };
  },

  async text({ page }, request) {
    const element = page.locator(request.selector || ":root").first();
    const text = await element.evaluate((found) => found.innerText ?? found.textContent);
    return part("text", String(text), request);
  },

  async html({ page }, request) {
    const element = request.selector && page.locator(request.selector).first();
    const html = await (element ? element.evaluate((found) => found.outerHTML) : page.content());
    return part("html", String(html), request);
  },

  query_all: ({ page }, { selector, offset, limit }) =>
    page.locator(selector).evaluateAll(describe, { offset, limit }),

  async screenshot({ page }, { selector, full_page }) {
    let area = {};
    if (selector) {
      const element = page.locator(selector).first();
      await element.scrollIntoViewIfNeeded();
      const box = await element.boundingBox();
      if (!box?.width || !box.height) throw new Failure("invalid", "the element is not visible");
      const [x, y] = await page.evaluate(() => [scrollX, scrollY]);
      const [width, height] = [box.width, box.height].map((side) => Math.min(side, MAX_PIXELS));
      area = { fullPage: true, clip: { x: box.x + x, y: box.y + y, width, height } };
    } else if (full_page) {
      area = { fullPage: true, clip: { x: 0, y: 0, width: MAX_PIXELS, height: MAX_PIXELS } };
    }
    for (const format of [{ type: "png" }, ...[70, 25].map((quality) => ({ type: "jpeg", quality }))]) {
      const image = await page.screenshot({ ...area, ...format });
      if (image.length <= MAX_IMAGE_BYTES) {
        return { image: image.toString("base64"), mime_type: `image/${format.type}` };
      }
    }
    throw new Failure("invalid", "the picture is too large: take the window or one element");
  },
};

async function perform({ action, request, seconds }) {
  if (action === "navigate" && (!tabs.length || tabs.at(-1).crashed)) await reset();
  const tab = tabs.at(-1);
  if (!tab) throw new Failure("missing", "the page closed itself: navigate again");
  context.setDefaultTimeout(seconds * 1000);
  acceptDialog = Boolean(request.accept_dialog);
  const deadline = Date.now() + seconds * 1000;
  const result = await actions[action](tab, request, deadline).catch(async (error) => {
    if (action !== "navigate" || error.name === "TimeoutError") throw error;
    // The page that is being left can close its tab, and the news of that comes after the error.
    await sleep(50);
    if (!tab.page.isClosed()) throw error;
    await reset();
    return actions.navigate(tabs.at(-1), request, deadline);
  });
  const now = tabs.at(-1);
  if (!now) return result ?? {};
  const title = (await now.page.title().catch(() => "")).slice(0, 300);
  return { ...result, page: { url: now.page.url().slice(0, 8192), title, status: now.status } };
}

async function responds(tab) {
  // A tab that waits for a server answers nothing until its loading is stopped.
  const session = await context.newCDPSession(tab.page);
  await session.send("Page.stopLoading");
  await session.detach();
  await tab.page.evaluate("0").catch(() => {});
}

async function explain(error, { request, seconds }) {
  const tab = tabs.at(-1);
  const late = error.kind === "timeout" || error.name === "TimeoutError";
  // The news of a crash can come just after the error that it causes.
  if (!late && !error.kind) await sleep(50);
  const hung = late && tab && (await within(PROBE_MS, responds(tab)).then(() => false, () => true));
  if (tab?.crashed || hung) {
    await reset();
    const what = tab.crashed ? "crashed" : "stopped responding";
    return { kind: "failed", message: `the page ${what}, and was closed: navigate again` };
  }
  const [head, log = ""] = stripVTControlCharacters(error.message).split("Call log:");
  const message = head.replace(/^\w+\.\w+: (Error: )?/, "").replace(/\n\s+at .*/g, "");
  if (late) {
    // Or the caller would send the form twice.
    if (log.includes("waiting for scheduled navigations")) {
      const what = `it was done, but the page that it opens did not load in ${seconds} s`;
      return { kind: "timeout", message: what };
    }
    const selector = request.selector || request.wait_for;
    const count = selector && tab && (await tab.page.locator(selector).count().catch(() => 1));
    if (count === 0) {
      return { kind: "missing", message: `nothing matched ${selector} in ${seconds} s` };
    }
    const obstacle = log.match(/element is not \w+|<.*intercepts pointer events|did not find.*/);
    const cause = obstacle?.[0] ?? "the page did not finish";
    return { kind: "timeout", message: `timed out after ${seconds} s: ${cause}` };
  }
  for (const [sign, kind, meaning] of KNOWN_ERRORS) {
    if (message.includes(sign)) return { kind, message: `${meaning} (${message.trim()})` };
  }
  return { kind: error.kind ?? (message.includes("net::ERR_") ? "failed" : "invalid"), message };
}

function send(reply) {
  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  process.stdout.write(`${JSON.stringify(reply, wellFormed)}\n`);
}

async function main() {
  await launch();
  send({ result: {} });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const call = JSON.parse(line);
    const reply = {};
    try {
      // A little after Playwright's own deadline, whose error says more.
      reply.result = await within(call.seconds * 1000 + 250, perform(call));
      reply.result.page = { ...reply.result.page, messages: [...messages] };
      messages.clear();
    } catch (error) {
      const { kind, message } = await explain(error, call);
      reply.error = { kind, message: message.slice(0, 1000) };
    }
    acceptDialog = false;
    send({ ...reply, target: tabs.at(-1)?.target.slice(0, 8192) ?? "", failed: [...failed] });
    failed.clear();
  }
  process.exit(0);
}

main().catch((error) => {
  const said = error.message.match(/\[err\].*/g)?.slice(-2).join(" ");
  process.stderr.write((said ?? error.message.split("\n")[0]).slice(0, 400), () => process.exit(1));
});
