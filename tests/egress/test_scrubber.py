"""Taking values out of bytes, as pure functions."""

import base64
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wsproto.frame_protocol import FrameProtocol

from jaild.egress.secrets.responses import Frames, Inflater, Unsearchable
from jaild.egress.secrets.scrubber import Scrubber, spellings_of

VALUE = b"sk-ab/sk-ac+Zq7w3Lm9"
SPELLINGS = spellings_of(VALUE, b"<here>")
texts = st.lists(st.sampled_from([VALUE, VALUE[:9], b"s", b"\n", b".", b"." * 70]), max_size=8).map(b"".join)


@given(texts, st.lists(st.integers(1, 25), max_size=20), st.booleans())
def test_the_result_is_the_same_wherever_a_stream_is_cut(text, cuts, same_length):
    scrubber, out, rest = Scrubber(SPELLINGS, same_length), b"", text
    for size in cuts:
        out, rest = out + scrubber.feed(rest[:size]), rest[size:]
    assert out + scrubber.whole(rest) == text.replace(VALUE, b"*" * len(VALUE) if same_length else b"<here>")


@given(texts, st.integers(0, len(VALUE)))
def test_a_pause_holds_nothing_back_and_the_rest_of_a_value_is_still_hidden(text, size):
    scrubber, before = Scrubber(SPELLINGS), (text + b"." + VALUE[:size]).replace(VALUE, b"<here>")
    assert scrubber.feed(text + b"." + VALUE[:size]) + scrubber.pause() == before
    assert scrubber.whole(VALUE[size:] + b".") == (b"*" * (len(VALUE) - size) if size else b"<here>") + b"."


def test_the_password_in_a_basic_value_is_taken_out_unless_it_is_a_mere_filler():
    real, filler = (Scrubber(spellings_of(base64.b64encode(each), b"<here>")) for each in (b"me:" + VALUE, b"key:x"))
    assert real.whole(b"text " + VALUE) == b"text <here>" and filler.whole(b"text") == b"text"


def test_where_a_piece_is_cut_does_not_tell_whether_a_guess_was_right():
    right, wrong = (Scrubber(SPELLINGS).feed(b"." * 100 + guess) for guess in (b"sk-ab", b"sk-aX"))
    assert right == wrong
    assert Scrubber(SPELLINGS).feed(b"data: sk-\n\n") == b"data: sk-\n\n"


@given(st.binary(max_size=5), st.binary(max_size=5), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]))
def test_a_value_is_found_anywhere_inside_base64(before, after, encode):
    assert Scrubber(SPELLINGS).whole(encode(before + VALUE + after)).count(b"*") >= len(VALUE) * 4 // 3 - 1


def test_a_compressed_flood_comes_in_small_pieces_and_a_cut_one_is_an_error():
    packed, headers = gzip.compress(bytes(8 << 20)), [(b"content-encoding", b"GZIP")]
    sizes = [len(piece) for piece in Inflater(headers).pieces(packed * 2)]
    assert sum(sizes) == 16 << 20 and max(sizes) <= 64 << 10
    list((cut := Inflater(headers)).pieces(packed[:100]))
    with pytest.raises(Unsearchable):
        cut.finish()


def test_a_long_websocket_message_arrives_whole_and_without_the_value():
    text, server, client = "é世" * 300_000 + VALUE.decode(), FrameProtocol(False, []), FrameProtocol(True, [])
    sent, frames = (
        bytes(server.send_data(text * 2) + server.close(1000, VALUE.decode())),
        Frames(Scrubber(SPELLINGS), Scrubber(SPELLINGS, same_length=True)),
    )
    for start in range(0, len(sent), 16383):
        client.receive_bytes(frames.feed(sent[start : start + 16383]))
    *parts, (_, reason) = [frame.payload for frame in client.received_frames()]
    assert "".join(parts) == text.replace(VALUE.decode(), "<here>") * 2 and set(reason) == {"*"}
