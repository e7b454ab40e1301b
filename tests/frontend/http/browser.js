// Uploads ./chosen through the page, downloads it again as ./downloaded, and prints what a person would have seen.
const { chromium } = require("playwright-core");

async function main(executablePath, uploadLink, downloadLink) {
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage();
    const errors = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));

    await page.goto(uploadLink);
    await page.getByLabel("The file to upload").setInputFiles("chosen");
    await page.getByRole("button", { name: "Upload", exact: true }).click();
    const outcome = await page.getByRole("status").filter({ hasNotText: "Uploading" }).textContent();
    const shownPath = await page.locator("p code").textContent();
    await page.screenshot({ path: "page.png" });

    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.evaluate((url) => { location.href = url; }, downloadLink),
    ]);
    await download.saveAs("downloaded");
    const title = await page.title();
    console.log(JSON.stringify({ shownPath, outcome, savedAs: download.suggestedFilename(), title, errors }));
  } finally {
    await browser.close();
  }
}

main(...process.argv.slice(2));
