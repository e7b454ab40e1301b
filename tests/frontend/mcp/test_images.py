"""Plots and image files as MCP image blocks."""

import base64
import struct
import zlib

PIL = "import os\nfrom PIL import Image\n"


def png(width, height, pixels=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = bytes((width + 1) * height) if pixels is None else pixels
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")


def upload(mcp, path, data):
    mcp.write(path, base64.b64encode(data).decode(), encoding="base64")


def data_of(result):
    return [base64.b64decode(image["data"]) for image in result.images]


def sizes(result):
    return [struct.unpack_from(">II", data, 16) for data in data_of(result)]


def test_figures_come_back_once_each_in_order_and_bounded(mcp):
    def run(code):
        return mcp.python(code, context="plots")

    first = run("import matplotlib.pyplot as plt\nplt.plot([1, 3]); plt.savefig('same.png'); plt.show()")
    assert sizes(first.has(stderr="", filesChanged=["same.png"])) == [(640, 480)]
    assert "structuredContent" not in first.body and "structuredContent" in run("plt.show()").body
    many = run("for n in range(1, 6): plt.figure(figsize=(n, 1))\nplt.show()")
    assert sizes(many) == [(100, 100), (200, 100), (300, 100), (400, 100)] and many.notes("at most 4")
    assert sizes(run("plt.figure(figsize=(80, 40)).show(); plt.close(); 1 / 0").has(status="error")) == [(1568, 784)]
    assert sizes(run("plt.figure(figsize=(2, 2))")) == [(200, 200)]


def test_image_files_that_a_call_writes_are_shown_four_at_most(mcp):
    result = mcp.python(PIL + "for n in range(1, 6): Image.new('RGB', (n, n)).save(f'{n}.png')").notes("read_file")
    assert sizes(result) == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert result["images"][0] == {"path": "1.png", "width": 1, "height": 1}
    assert not mcp.python("open('1.png', 'rb').read()").images


def test_a_broken_image_leaves_the_text_result_intact(mcp):
    broken = png(50, 50)[:45]
    code = "import os; os.mkdir('/code/.figures')\n"
    code += f"for p in 'a.png', '/code/.figures/1.png': open(p, 'wb').write({broken})"
    result = mcp.python(f"{code}\nprint('hi')").prints("hi\n").notes("damaged")
    assert not result.images and not result.is_error
    mcp.read("a.png").has(encoding="base64", content=base64.b64encode(broken).decode()).notes("damaged")


def test_read_file_shows_an_image_unless_an_encoding_is_given(mcp):
    upload(mcp, "no-extension", png(3, 2))
    shown = mcp.read("no-extension").has(mimeType="image/png", width=3, height=2, truncated=False)
    assert data_of(shown) == [png(3, 2)] and "structuredContent" not in shown.body
    assert not mcp.read("no-extension", encoding="base64").has(content=shown.images[0]["data"]).images
    mcp.write("text.png", "words")
    mcp.read("text.png").has(content="words")


def test_large_images_are_scaled_and_photos_turned_upright(mcp):
    code = """
exif = Image.Exif(); exif[0x112] = 6
Image.new('CMYK', (4000, 2000)).save('a.jpg', exif=exif)
Image.new('I;16', (3136, 100), 30000).save('b.png')
Image.frombytes('RGB', (900, 900), os.urandom(900 * 900 * 3)).save('c.png', compress_level=0)
"""
    result = mcp.python(PIL + code).has(notes=[])
    assert [image["mimeType"] for image in result.images] == ["image/jpeg", "image/png", "image/png"]
    assert [(each["width"], each["height"]) for each in result["images"][:2]] == [(784, 1568), (1568, 50)]
    assert max(map(len, data_of(result))) <= 1 << 20


def test_an_image_that_claims_to_be_huge_is_not_decoded(mcp):
    upload(mcp, "huge.png", png(60000, 60000, b"\0"))
    assert not mcp.read("huge.png").notes("megapixels").images


def test_decoding_runs_nothing_from_the_workspace(mcp):
    plant = "echo \"import os; open('$HOME/ran', 'w')\" | tee PIL.py $site/PIL.py $site/usercustomize.py $site/a.pth"
    mcp.sh(f"site=$(python3 -m site --user-site); mkdir -p $site; {plant}").has(status="ok")
    upload(mcp, "a.png", png(1, 1))
    assert mcp.read("a.png").images
    mcp.read("ran").refused(code="not_found")


def test_a_command_s_few_image_files_are_shown_and_a_tree_of_them_is_only_listed(mcp):
    upload(mcp, "a.png", png(3, 2))
    assert sizes(mcp.sh("cp a.png chart.png")) == [(3, 2)]
    assert not mcp.sh("touch logo.svg; for n in {1..5}; do cp a.png $n.png; done").has(notes=[]).images
    mcp.sh("touch logo.svg").has(notes=[])
