"""Which image files are shown, and what is said of the others."""

import pytest

PIL = "from PIL import Image\nred, blue = (Image.new('RGB', (30, 20), colour) for colour in ('red', 'blue'))\n"


@pytest.mark.parametrize("kind", ["gif", "webp"])
def test_gif_and_webp_are_images(mcp, kind):
    run = mcp.python(f"{PIL}red.save('a.{kind}'); red.save('b.{kind}', save_all=True, append_images=[blue])")
    assert [image["path"] for image in run.notes(f"'b.{kind}' is animated")["images"]] == [f"a.{kind}", f"b.{kind}"]
    (image,) = mcp.read(f"a.{kind}").has(encoding="image", width=30, height=20, notes=[]).images
    assert image["mimeType"] == "image/png" and image["data"].startswith("iVBORw0KGgo")
    assert mcp.read(f"b.{kind}").notes("first frame").images


def test_an_image_that_is_not_shown_is_named(mcp):
    run = mcp.python(
        f"{PIL}for n in range(1, 7): red.save(f'{{n}}.png')\nred.save('report.pdf')\n"
        "open('chart.svg', 'w').write('<svg/>'); open('0.gif', 'w').write('GIF89a')"
    )
    assert len(run.images) == 4
    run.notes("'0.gif' cannot be shown").notes("'5.png', '6.png'").notes("'chart.svg', 'report.pdf'")
