"""The official MCP client uploads a spreadsheet, questions it in a context, sees a chart and downloads a result."""

import ast
import base64
import io
import json
import re
import zipfile

from mcp import Client, StdioServerParameters

from tests.support import JAILD

MAKE_SPREADSHEET = """
import base64, datetime, io, openpyxl
book = openpyxl.Workbook()
for row in [
    ('Quarterly sales',),
    ('Order', None, 'Amount', None),
    ('Date', 'City', 'Units', 'Price'),
    (datetime.datetime(2024, 1, 3), '東京', 40, 2.5),
    ('2024-02-10', 'Москва ', '1,200', '0.50'),
    ('15 March 2024', 'القاهرة', ' 7', 10),
    (),
    (45371, '東京', '2', '2.50'),
    ('03/28/2024', '서울', 'n/a', 3),
]:
    book.active.append(row)
for cells in ('A1:D1', 'A2:B2', 'C2:D2'):
    book.active.merge_cells(cells)
book.save(content := io.BytesIO())
print(base64.b64encode(content.getvalue()).decode(), end='')
"""
CLEAN = """
sales = sales.dropna(how='all').droplevel(0, axis='columns')
serial = pandas.to_numeric(sales.Date.astype(str), errors='coerce')
written = pandas.to_datetime(sales.Date.where(serial.isna()), format='mixed')
sales['Date'] = written.fillna(pandas.to_datetime(serial, unit='D', origin='1899-12-30'))
sales['City'] = sales.City.str.strip()
for name in ('Units', 'Price'):
    sales[name] = pandas.to_numeric(sales[name].astype(str).str.replace(',', ''), errors='coerce')
sales.Date.dt.strftime('%m-%d').tolist()
"""
REPORT = """
totals.to_excel('totals.xlsx')
totals.plot.bar().figure.savefig('chart.png')
with open('report.html', 'w') as report:
    report.write(f'<meta charset="utf-8"><img src="chart.png">{totals.to_frame().to_html()}')
"""


async def test_a_messy_spreadsheet_becomes_a_chart_and_a_report(host, user):
    command, *arguments = [*JAILD, "mcp", "--socket", host.socket, "--allow-execution", "--user", user]
    async with Client(StdioServerParameters(command=command, args=arguments)) as client:

        async def call(tool, **given):
            result = await client.call_tool(tool, given)
            assert not result.is_error, result
            return json.loads(result.content[0].text), result.content[1:]

        async def ask(code):
            answer, images = await call("execute_code", language="python", code=code, context="sales")
            assert answer["stderr"] == ""  # a missing glyph is a warning there
            return answer, images

        made, _ = await call("eval_code", language="python", code=MAKE_SPREADSHEET)
        await call("write_file", filepath="sales.xlsx", content=made["stdout"], encoding="base64")
        loaded, _ = await ask("import pandas\nsales = pandas.read_excel('sales.xlsx', header=[1, 2])\nsales")
        assert loaded["contextFresh"] and "Amount" in loaded["stdout"] and "1,200" in loaded["stdout"]
        await call("run_shell_command", command="rm sales.xlsx")
        cleaned, _ = await ask(CLEAN)
        assert cleaned["stdout"] == "['01-03', '02-10', '03-15', '03-20', '03-28']\n" and not cleaned["contextFresh"]
        summed, _ = await ask("totals = (sales.Units * sales.Price).groupby(sales.City).sum()\ntotals.to_dict()")
        assert ast.literal_eval(summed["stdout"]) == {"Москва": 600, "القاهرة": 70, "東京": 105, "서울": 0}
        _, [chart] = await ask("import matplotlib.pyplot as plt\ntotals.plot.bar()\nplt.show()")
        assert chart.mime_type == "image/png" and base64.b64decode(chart.data).startswith(b"\x89PNG")
        assert (await ask(REPORT))[0]["filesChanged"] == ["chart.png", "report.html", "totals.xlsx"]
        report, _ = await call("read_file", filepath="report.html")
        assert re.search(r"<th>東京</th>\s*<td>105.0</td>", report["content"])
        download, _ = await call("read_file", filepath="totals.xlsx")
        job, _ = await call(
            "start_job", command="ls *.xlsx", pty=True, wait_for="totals"
        )  # the client checks its schema
        assert job["screen"] == "totals.xlsx"
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(download["content"]))) as workbook:
        assert b"<v>105</v>" in workbook.read("xl/worksheets/sheet1.xml")
