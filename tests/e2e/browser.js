// Opens the shop, orders over its WebSocket, and prints what a person would have seen.
const { chromium } = require("playwright-core");

async function main(executablePath, url) {
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage();
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));

    await page.goto(url);
    await page.getByLabel("Cups").fill("10");
    await page.getByRole("button", { name: "Quote" }).click();
    const quote = await page.getByRole("status").filter({ hasText: "cents" }).textContent();
    console.log(JSON.stringify({ heading: await page.getByRole("heading").textContent(), quote, errors }));
  } finally {
    await browser.close();
  }
}

main(...process.argv.slice(2));
