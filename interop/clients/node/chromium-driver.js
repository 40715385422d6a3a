// Runs one Chromium, and passes requests to the page at the URL in the second argument.
const { chromium } = require("playwright-core");
const { serve } = require("./serve");

/** @import {Browser} from "playwright-core" */
/** @import {Reply, Request} from "./protocol" */

/**
 * Types a line into the browser example, as a user would, and returns what the page then shows.
 * @param {Browser} browser
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
async function useExample(browser, { url, parameters, timeoutMillis }) {
  const page = await browser.newPage();
  try {
    page.setDefaultTimeout(timeoutMillis);
    await page.goto(url);
    await page.getByLabel("Message").fill(parameters.line);
    await page.getByRole("button", { name: "Send" }).click();
    return { text: await page.getByRole("listitem").innerText() };
  } finally {
    await page.close();
  }
}

async function main() {
  const [executablePath, pageURL] = process.argv.slice(2);
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  // The wss test's certificate comes from an authority made for that test.
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.on("pageerror", (error) => console.error(error));
  await page.goto(pageURL);
  await serve((request) => request.op === "example"
    ? useExample(browser, request)
    : page.evaluate((r) => Reflect.get(window, "perform")(r), request));
  await browser.close();
}

main();
